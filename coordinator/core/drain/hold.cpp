#include "coordinator/core/drain/hold.h"

#include <algorithm>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// How long a hold may wait for its first measurement, and then for a better one.
constexpr Duration kFirstProbeWait = 2s;
constexpr Duration kSecondProbeWait = 300ms;
// A notice that comes this soon after a join was brought along, and peers may be just behind.
constexpr Duration kJoinsTogetherWithin = 250ms;

}  // namespace

std::optional<std::string> reason_to_end_hold(const Drain& drain, const Context& context,
                                              const Members& members, const Link& link) {
  const Member& leaver = members.at(drain.worker);
  // A suspect leaver would not hear of it, and its hold is reviewed when it resumes.
  if (leaver.suspect()) return {};
  if (drain.notices.start_at_once()) return "a notice without a deadline starts at once";
  if (context.policy().hold == Hold::none) return "the policy is not to hold";
  if (members.is_blocked(context.options().own_machine)) {
    return "the coordinator's own machine is leaving";
  }
  if (!drain.replacement.empty()) return drain.replacement + " has joined";

  const Outlook& outlook = drain.outlook;
  const TimePoint measurable_at = std::max(drain.noticed_at, leaver.connected_at);
  const Duration waited = context.now() - measurable_at;
  const Duration length = *drain.notices.deadline() - measurable_at;
  const bool measured = is_measured(drain, link);
  if (outlook.starts_at && *outlook.starts_at <= context.now()) {
    // A start cannot be taken back. A plan that says "at once" may rest on a poor measurement, so
    // it waits a moment for a probe that may show it to be needless.
    const bool awaits_probe = *outlook.starts_at <= outlook.planned_at &&
                              waited < std::min(kSecondProbeWait, length / 50) &&
                              (!measured || outlook.is_being_measured);
    if (!awaits_probe) return "the latest safe moment has come";
  }
  if (outlook.room_is_low) return "room is running low, and cannot be reserved";

  const bool has_no_peer =
      members.all().size() == 1 && drain.noticed_at - leaver.connected_at >= kJoinsTogetherWithin;
  if (!measured && (has_no_peer || waited >= std::min(kFirstProbeWait, length / 5))) {
    return "its link could not be measured, so no hold is safe";
  }
  return {};
}

}  // namespace sluice::core
