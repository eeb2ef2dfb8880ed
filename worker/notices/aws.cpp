#include "worker/notices/aws.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include <boost/json/parse.hpp>
#include <fmt/core.h>

#include "base/text.h"
#include "sluice/error.h"
#include "worker/notices/dates.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

constexpr auto kTokenLifetime = 3600s;
constexpr auto kRenewEarly = 60s;

// Tokens and ids are one short word. An error page that came with status 200 is not.
bool is_word(std::string_view text) {
  return !text.empty() && text.size() <= 1024 &&
         std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~' && c != '<'; });
}

std::string text_field(const boost::json::value& document, const char* name) {
  const auto* object = document.if_object();
  const auto* field = object != nullptr ? object->if_contains(name) : nullptr;
  return field != nullptr && field->is_string() ? std::string(field->get_string()) : "";
}

Duration time_left(const http::Response& reply) {
  boost::json::error_code ignored;  // Bad JSON gives null, which has no action.
  const boost::json::value document = boost::json::parse(reply.body, ignored);
  const std::string action = text_field(document, "action");
  if (action == "hibernate") return 0s;  // It begins at once, whatever the time says.
  if (action != "terminate" && action != "stop") {
    throw Error(Errc::protocol, "the reply for spot/instance-action names no known action");
  }
  const auto when = parse_date(text_field(document, "time"));
  return when ? time_until(*when, http::header(reply.headers, "date"), wall_now()) : 0s;
}

class AwsSource final : public Source {
 public:
  explicit AwsSource(AwsOptions options) : options_(std::move(options)) {}

  [[nodiscard]] std::string name() const override { return "aws"; }

  std::optional<Warning> read(const std::stop_token& stop) override {
    // AWS documents no way to take a spot notice back, so a later 404 leaves it standing.
    if (const auto reply = get("spot/instance-action", stop)) {
      warning_ = {.deadline = TimePoint::clock::now() + time_left(*reply), .whole_machine = true};
    }
    return warning_;
  }

  std::string machine_id(const std::stop_token& stop) override {
    const auto reply = get("instance-id", stop);
    if (!reply || !is_word(trim(reply->body))) {
      throw Error(Errc::protocol, "the metadata service gave no instance id");
    }
    return std::string(trim(reply->body));
  }

 private:
  // Returns nothing if there is no such item.
  std::optional<http::Response> get(const std::string& item, const std::stop_token& stop) {
    const std::scoped_lock lock(token_mutex_);
    http::Response reply = get_with_token(item, stop);
    if (reply.status == 401) {
      renew_at_ = TimePoint::min();
      reply = get_with_token(item, stop);
    }
    if (reply.status == 200) return reply;
    if (reply.status == 404) return std::nullopt;
    throw Error(Errc::refused, fmt::format("the request for {} got status {}", item, reply.status));
  }

  http::Response get_with_token(const std::string& item, const std::stop_token& stop) {
    if (TimePoint::clock::now() >= renew_at_) renew_token(stop);
    http::Request request{.target = "/latest/meta-data/" + item};
    if (!token_.empty()) request.headers["x-aws-ec2-metadata-token"] = token_;
    return http::fetch(options_.url, request, options_.timeout, stop);
  }

  void renew_token(const std::stop_token& stop) {
    const http::Request request{
        "PUT",
        "/latest/api/token",
        {{"x-aws-ec2-metadata-token-ttl-seconds", std::to_string(kTokenLifetime.count())}}};
    http::Response reply;
    try {
      reply = http::fetch(options_.url, request, options_.timeout, stop);
    } catch (const Error& error) {
      throw Error(error.code(),
                  fmt::format("{} (in a container, the instance needs a metadata hop limit of 2)",
                              error.what()));
    }
    const bool no_tokens_here = reply.status == 403 || reply.status == 404 || reply.status == 405;
    if (reply.status == 200 && is_word(trim(reply.body))) {
      token_ = trim(reply.body);
    } else if (no_tokens_here && options_.allow_tokenless) {
      token_.clear();
    } else {
      throw Error(Errc::refused,
                  fmt::format("the metadata service gave no token (status {})", reply.status));
    }
    renew_at_ = TimePoint::clock::now() + kTokenLifetime - kRenewEarly;
  }

  AwsOptions options_;
  std::mutex token_mutex_;
  std::string token_;
  TimePoint renew_at_ = TimePoint::min();
  std::optional<Warning> warning_;
};

}  // namespace

std::unique_ptr<Source> make_aws_source(AwsOptions options) {
  return std::make_unique<AwsSource>(std::move(options));
}

}  // namespace sluice::notices
