#include "base/text.h"
#include "worker/notices/dates.h"
#include "worker/notices/sources/clouds.h"
#include "worker/notices/sources/metadata.h"
#include "worker/notices/sources/token_service.h"

namespace sluice::notices {
namespace {

std::optional<Warning> termination_time(const http::Response& reply, std::string_view item) {
  // One of the vendor's pages gives 404 for "no notice", and another an empty body.
  if (trim(reply.body).empty()) return std::nullopt;
  if (!parse_date(reply.body)) reject_reply(item, "is not a time");
  return Warning{.deadline = deadline_from(reply.body, reply), .whole_machine = true, .firm = true};
}

}  // namespace

Sources make_alibaba_sources(const CloudOptions& options) {
  Sources sources;
  sources.push_back(make_item_source(
      {"alibaba", std::chrono::seconds{1}},
      std::make_shared<TokenService>(options, "X-aliyun-ecs-metadata-token", "zone-id"),
      "instance/spot/termination-time", termination_time));
  return sources;
}

}  // namespace sluice::notices
