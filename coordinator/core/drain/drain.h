#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/notices.h"
#include "coordinator/core/events.h"
#include "coordinator/core/measure/link.h"
#include "sluice/policy.h"
#include "sluice/status.h"

namespace sluice::core {

// A phase only moves forward, unless a notice is withdrawn.
enum class Phase {
  holding,
  sending,
  overdue,  // alive past its deadline with objects unsaved, and reported as partial meanwhile
};

// What the latest plan says of one drain.
struct Outlook {
  struct Leg {
    WorkerId to = 0;
    // Empty for bytes that are only expected.
    std::optional<std::int32_t> group;
  };

  TimePoint planned_at = kLongAgo;
  // The latest safe moment, or when the hold ended.
  std::optional<TimePoint> starts_at;
  std::optional<double> estimate;
  // Whether the leaver had listed its objects when the plan was made.
  bool is_listed = false;
  std::uint64_t bytes_without_room = 0;
  // What would be lost, for want of room or of time.
  std::uint64_t short_bytes = 0;
  // The time until the latest safe moment for what is left to send, also after the hold.
  double seconds_to_spare = 0;
  // The plan has found no better place in time for the objects that have early copies.
  bool early_copies_are_final = false;

  // The rest matters only during the hold. The largest leg comes first.
  std::vector<Leg> legs;
  bool sample_is_under_way = false;
  // A sample that is under way or due may yet change the estimate.
  bool is_being_measured = false;
  // Its receivers cannot keep room for it, and the fleet has little to spare.
  bool room_is_low = false;
};

// The state of one leaver, from its notice to its release or death. Only Drains changes it.
struct Drain {
  DrainId id = 0;
  WorkerId worker = 0;
  Phase phase = Phase::holding;
  std::string source;
  TimePoint noticed_at;
  Notices notices;
  // The sources whose notices the leaver itself has reported.
  std::set<std::string> own_sources;

  // The Sync that awaits its answer.
  struct PendingSync {
    enum class Purpose { listing, last_check };
    Purpose purpose = Purpose::listing;
    // An answer to this Sync, or to a repeat of it, will do.
    CommandId first_id = 0;
    TimePoint repeat_at;
  };
  std::optional<PendingSync> sync;

  // The leaver is joining again, and its host does not know yet what it holds.
  bool objects_are_unknown = false;
  // A sample would say nothing of some of its objects, so no estimate can be trusted.
  bool costs_are_unknown = false;
  Outlook outlook;
  // The name of the new worker that has been counted as this leaver's replacement.
  std::string replacement;
  // Since when it has had unsafe objects that it can send, if it has any.
  std::optional<TimePoint> unsafe_since;
  std::optional<TimePoint> first_byte_at;
  // Whether it was opened from a record, which does not say which copies are early ones.
  bool is_restored = false;
  // What it had copied early when its record was made, if the drain was restored.
  std::uint64_t copied_early_before = 0;
  std::uint64_t restarted_tasks = 0;
  std::uint64_t restarted_shuffles = 0;
  // What the log last said of objects that cannot be moved.
  std::string immovable_because;
  Immovability immovability = Immovability::lasting;
  bool moves_are_forced = false;

  // Whether all that the leaver held at its notice has been reported.
  [[nodiscard]] bool listed() const {
    return !sync || sync->purpose != PendingSync::Purpose::listing;
  }
  [[nodiscard]] WorkerState state() const {
    return phase == Phase::holding ? WorkerState::holding : WorkerState::draining;
  }
};

// Whether the leaver copies all of its objects during its hold, and not only a sample.
// A firm deadline counts as assumed while the objects cannot be measured in time.
[[nodiscard]] inline bool copies_everything(const Drain& drain, const Policy& policy) {
  return policy.early_copy == EarlyCopy::all ||
         (policy.early_copy == EarlyCopy::automatic &&
          (!drain.notices.is_firm() || drain.costs_are_unknown));
}

// Whether the leaver may start tasks. One that has been replaced works on until it is idle.
[[nodiscard]] inline bool takes_work(const Drain& drain, const Policy& policy) {
  if (policy.while_holding == WhileHolding::pause) return false;
  return drain.phase == Phase::holding ||
         (!drain.replacement.empty() && !drain.sync && !drain.notices.start_at_once() &&
          drain.outlook.seconds_to_spare > 0);
}

// Whether the leaver's link has been measured since its notice.
[[nodiscard]] inline bool is_measured(const Drain& drain, const Link& link) {
  return link.sampled_at >= drain.noticed_at;
}

// The time that is kept free before the deadline.
[[nodiscard]] inline Duration margin_of(const Notices& notices, const Policy& policy) {
  using std::chrono::seconds;
  if (!notices.deadline()) return {};
  return policy.margin.value_or(
      std::clamp<Duration>(notices.length() / 10, seconds{2}, seconds{15}));
}

}  // namespace sluice::core
