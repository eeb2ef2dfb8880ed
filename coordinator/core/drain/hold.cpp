#include "coordinator/core/drain/hold.h"

#include <algorithm>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// How long a hold that seems to be over may wait for a better measurement.
constexpr Duration kSampleWait = 300ms;

// The end of a run is announced minutes ahead. Until something else can take the work that may
// still come, even an idle worker is of use.
bool is_last_capacity(const Drain& drain, const Members& members) {
  const auto ends_run = [](const std::string& source) {
    return source == kSlurmSource || source == kDeadlineSource;
  };
  return std::ranges::all_of(drain.notices.sources(), ends_run) &&
         std::ranges::none_of(members.all(), &Member::takes_work);
}

}  // namespace

std::optional<std::string> reason_to_end_hold(const Drain& drain, const Context& context,
                                              const Members& members, const Link& link,
                                              const UnsafeObjects& unsafe) {
  const Member& leaver = members.at(drain.worker);
  // A suspect leaver would not hear of it, and its hold is reviewed when it resumes.
  if (leaver.suspect()) return {};
  if (drain.notices.start_at_once()) {
    return drain.notices.deadline() ? "it was asked to start at once"
                                    : "a notice without a deadline starts at once";
  }
  if (context.policy().hold == Hold::none) return "the policy is not to hold";
  if (members.is_blocked(context.options().own_machine)) {
    return "the coordinator's own machine is leaving";
  }
  if (!drain.replacement.empty()) return drain.replacement + " has joined";
  const bool may_have_early_copies = unsafe.any_early || (drain.is_restored && leaver.objects > 0);
  if (drain.listed() && !leaver.busy() && !unsafe.any_movable && !unsafe.any_immovable &&
      !may_have_early_copies && !is_last_capacity(drain, members)) {
    return "it has nothing to save, and no work";
  }

  const Outlook& outlook = drain.outlook;
  const TimePoint measurable_at =
      std::max(drain.unsafe_since.value_or(drain.noticed_at), leaver.connected_at);
  const Duration waited = context.now() - measurable_at;
  const Duration length = *drain.notices.deadline() - measurable_at;
  const bool measured = !drain.unsafe_since || is_measured(drain, link);
  if (outlook.starts_at && *outlook.starts_at <= context.now()) {
    // A start cannot be taken back. A plan that says "at once" may rest on a poor guess, so it
    // waits for a sample that may show it to be needless.
    const bool first_sample_flows =
        !measured && outlook.sample_is_under_way && waited < length / 10;
    const bool plan_is_stale =
        outlook.planned_at < context.now() && outlook.planned_at <= link.sampled_at;
    const Duration lull =
        waited < length / 10 ? context.now() - std::max(measurable_at, link.sampled_at) : waited;
    const bool sample_is_near = (!measured || outlook.is_being_measured || plan_is_stale) &&
                                lull < std::min(kSampleWait, length / 50);
    if (*outlook.starts_at > outlook.planned_at || !(first_sample_flows || sample_is_near)) {
      return "the latest safe moment has come";
    }
  }
  if (outlook.room_is_low) return "room is running low, and cannot be reserved";

  if (measured || copies_everything(drain, context.policy())) return {};
  // With no peer, an early start would save nothing, and would only stop the leaver's work.
  if (members.all().size() > 1 && waited >= length / 5) {
    return "its link could not be measured, so no hold is safe";
  }
  return {};
}

}  // namespace sluice::core
