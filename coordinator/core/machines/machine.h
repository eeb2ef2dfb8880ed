#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/machine_id.h"
#include "coordinator/core/machines/messages.h"

namespace sluice::core {

// What kept a running machine up when the ledger last looked.
enum class ReasonToStay {
  target,      // the fleet needs it
  work,        // it is busy, or has not been idle for long enough
  data,        // what it holds fits nowhere else
  leavers,     // a worker with a near deadline may need its room or its link
  suspect,     // a worker on it is not connected, so what it holds is not known
  parking,     // it carries a parking worker
  coordinator  // the host runs on it
};

// A worker that has left a machine.
struct Departure {
  std::string worker;
  TimePoint at;
  // 0 if it went without one.
  DrainId drain = 0;
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
};

// What unmatched workers meant for a booting machine when the ledger last looked.
struct Unmatched {
  // One that may be on the machine, or 0.
  WorkerId worker = 0;
  // That worker is presumed to be on this machine, and on no other.
  bool is_presumed = false;
  // The worker's own entry counts in the machine's place.
  bool is_counted = false;
};

struct Machine : MachineRecord {
  // An id may be used again, but this number never is.
  std::uint64_t number = 0;
  // Its `id` is only the name of a worker that has no machine id.
  bool goes_by_name = false;
  TimePoint opened_at;
  // When the provider was first asked for it. Long ago if this run did not ask.
  TimePoint launched_at = kLongAgo;
  TimePoint identified_at;
  // When it entered its state.
  TimePoint since;
  std::set<WorkerId> workers;
  std::vector<Departure> departures;

  // Its launch waits for the throttle to allow a call.
  bool is_queued = false;
  // When the provider first throttled its launch.
  std::optional<TimePoint> throttled_at;
  // Its launch has failed, and yet may have made a machine.
  bool in_doubt = false;
  // A call that an earlier run has made may be under way until then.
  TimePoint call_ends_by;
  // The provider lists a machine that may be this one.
  bool may_be_listed = false;
  // The fleet has stopped waiting for it, and may launch another in its place.
  bool slow = false;
  // It had joined before the host was restarted.
  bool rejoining = false;
  bool ever_listed = false;
  Unmatched unmatched;
  // It has outlasted the boot timeout, because an unmatched worker may be on it.
  bool is_overdue = false;

  TimePoint active_at;
  ReasonToStay reason_to_stay = ReasonToStay::target;
  // The ledger itself has asked its workers to leave.
  bool retiring = false;
  // The token of the launch that replaces it.
  std::string replacement;

  // Why it is leaving, terminating or gone.
  std::string end_reason;
  // It ended as a leaver, and not by failure.
  bool left_in_order = false;
  // Workers that were given up may only be cut off. Each has until this time to come back.
  std::map<WorkerId, TimePoint> awaited;
  // It is terminating, but the provider has not been told yet, and its workers may still return.
  bool awaits_return = false;
  std::uint32_t terminate_calls = 0;
  bool terminate_accepted = false;
  TimePoint terminate_at;
  // The error of its latest launch or termination.
  std::string error;

  [[nodiscard]] TimePoint spared_until() const {
    TimePoint latest;
    for (const auto& [worker, until] : awaited) latest = std::max(latest, until);
    return latest;
  }
  // It was leaving when the host was restarted, and has not rejoined.
  [[nodiscard]] bool was_leaving() const { return rejoining && slow; }
  [[nodiscard]] bool has_id(std::string_view other) const {
    return goes_by_name ? id == other : is_same_machine(id, other);
  }
  [[nodiscard]] bool managed() const { return !token.empty(); }
  [[nodiscard]] bool is_untouched() const { return departures.empty() && terminate_calls == 0; }
  [[nodiscard]] bool awaits_answer() const { return state == MachineState::requested && !in_doubt; }
  [[nodiscard]] bool pending() const { return awaits_answer() || state == MachineState::booting; }
  [[nodiscard]] std::string label() const { return id.empty() ? "launch " + token : id; }
};

}  // namespace sluice::core
