#include <functional>

#include "base/text.h"
#include "worker/notices/dates.h"
#include "worker/notices/sources/clouds.h"
#include "worker/notices/sources/metadata.h"
#include "worker/notices/sources/token_service.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

std::optional<Warning> spot_action(const http::Response& reply, std::string_view item) {
  const boost::json::value document = json_in(reply, item);
  const std::string action = text_field(document, "action");
  if (action != "terminate" && action != "stop" && action != "hibernate") {
    reject_reply(item, "names no known action");
  }
  // Hibernation begins at once, whatever the time says.
  const std::string time = action == "hibernate" ? "" : text_field(document, "time");
  return Warning{.deadline = deadline_from(time, reply), .whole_machine = true, .firm = true};
}

// Only a lifecycle hook delays the end, and the instance cannot see whether it has one.
std::optional<Warning> lifecycle_state(std::optional<Duration> grace, const http::Response& reply,
                                       std::string_view item) {
  const std::string state = word_in(reply, item);
  if (state == "Terminated" || state == "Warmed:Terminated" || state == "Warmed:Stopped" ||
      state == "Warmed:Hibernated") {
    return undated_warning(grace);
  }
  return std::nullopt;
}

std::optional<Warning> maintenance(Duration lead, const http::Response& reply,
                                   std::string_view item) {
  const boost::json::value document = json_in(reply, item);
  if (!document.is_array()) reject_reply(item, "is no list of events");
  std::optional<Warning> earliest;
  for (const boost::json::value& event : document.get_array()) {
    const std::string code = text_field(event, "Code");
    const std::string state = to_lower(text_field(event, "State"));
    if (code.empty()) reject_reply(item, "has an event without a code");
    if (state == "completed" || state == "canceled") continue;
    // Every kind can cost memory: even "system-maintenance" reboots if it is for power.
    const std::string start = text_field(event, "NotBefore");
    const WallTime now = server_time(http::header(reply.headers, "date"), wall_now());
    Warning warning{.whole_machine = true, .event = text_field(event, "EventId")};
    if (precedes_boot(parse_date(start).value_or(now), now)) {
      // An event stays listed for up to an hour after the reboot that it announced.
      warning.if_old = Warning::IfOld::hint;
    } else {
      warning.deadline = deadline_from(start, reply);
      warning.firm = true;
      warning.lead = lead;
    }
    keep_earliest(earliest, std::move(warning));
  }
  return earliest;
}

// A rebalance recommendation's time says when it was issued, and is not a deadline.
std::optional<Warning> rebalance(const http::Response& reply, std::string_view item) {
  if (field(json_in(reply, item), "noticeTime") == nullptr) reject_reply(item, "has no noticeTime");
  return Warning{.whole_machine = true};
}

}  // namespace

Sources make_aws_sources(const CloudOptions& options) {
  const auto service = std::make_shared<TokenService>(options, "X-aws-ec2-metadata-token",
                                                      "placement/availability-zone");
  Sources sources;
  const auto add = [&](Source::Traits traits, const char* item, Interpret interpret) {
    sources.push_back(make_item_source(std::move(traits), service, item, std::move(interpret)));
  };
  add({"aws"}, "spot/instance-action", spot_action);
  add({"aws-autoscaling", 1s}, "autoscaling/target-lifecycle-state",
      std::bind_front(lifecycle_state, options.grace));
  add({.name = "aws-maintenance", .interval = 1s, .withdraws = true},
      "events/maintenance/scheduled", std::bind_front(maintenance, options.lead));
  add({.name = "aws-rebalance", .interval = 1s, .withdraws = true},
      "events/recommendations/rebalance", rebalance);
  return sources;
}

}  // namespace sluice::notices
