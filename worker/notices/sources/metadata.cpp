#include "worker/notices/sources/metadata.h"

#include <algorithm>

#include <boost/json/parse.hpp>
#include <fmt/core.h>

#include "base/text.h"
#include "sluice/error.h"
#include "worker/notices/dates.h"

namespace sluice::notices {

void require_ok(const http::Response& reply, std::string_view item) {
  if (reply.status == 200) return;
  throw Error(Errc::refused, fmt::format("the request for {} got status {}", item, reply.status));
}

std::string word_in(const http::Response& reply, std::string_view item) {
  require_ok(reply, item);
  const std::string_view text = trim(reply.body);
  const auto plain = [](char c) { return c > ' ' && c <= '~' && c != '<' && c != '{'; };
  if (text.empty() || text.size() > 1024 || !std::ranges::all_of(text, plain)) {
    reject_reply(item, "is not one word");
  }
  return std::string(text);
}

std::string zone_in(const http::Response& reply) {
  if (reply.status == 404 || (reply.status == 200 && trim(reply.body).empty())) return {};
  // GCP answers with a path, as in "projects/123/zones/us-central1-a".
  const std::string path = word_in(reply, "the zone");
  return path.substr(path.rfind('/') + 1);
}

boost::json::value json_in(const http::Response& reply, std::string_view item) {
  require_ok(reply, item);
  boost::json::error_code error;
  boost::json::value document = boost::json::parse(reply.body, error);
  if (error) reject_reply(item, "is not JSON");
  return document;
}

void reject_reply(std::string_view item, std::string_view why) {
  throw Error(Errc::protocol, fmt::format("the reply for {} {}", item, why));
}

const boost::json::value* field(const boost::json::value& document, const char* name) {
  return document.is_object() ? document.get_object().if_contains(name) : nullptr;
}

std::string text_field(const boost::json::value& document, const char* name) {
  const auto* value = field(document, name);
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

TimePoint deadline_from(std::string_view date, const http::Response& reply) {
  const TimePoint now = TimePoint::clock::now();
  const auto when = parse_date(date);
  return when ? now + time_until(*when, http::header(reply.headers, "date"), wall_now()) : now;
}

}  // namespace sluice::notices
