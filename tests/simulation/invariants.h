#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/core.h>

#include "sluice/fleet.h"
#include "tests/simulation/history.h"

namespace sluice::simulation {

struct Violation : std::logic_error {
  using std::logic_error::logic_error;
};

// Fails the run unless the condition holds.
template <typename... Arguments>
void require(bool condition, fmt::format_string<Arguments...> rule, Arguments&&... arguments) {
  if (!condition) throw Violation(fmt::format(rule, std::forward<Arguments>(arguments)...));
}

// Holds what the server and the agents do, as they do it, against the ground truth.
class Invariants {
 public:
  Invariants(const Environment& environment, const History& history)
      : environment_(environment), history_(history) {}

  // Sluice never destroys the last copy of a wanted object, unless it could not yet know of the
  // accident that took another copy.
  void check_destruction(const WorkerHistory& worker, const ObjectInfo& object,
                         History::Cause cause) const;
  // A machine with a sole copy is terminated only after its time to return.
  void check_termination(const std::string& machine) const;
  // A live worker is given up only after a whole lease in which it could have been heard.
  void check_given_up(const std::string& name) const;
  // Tasks are reported lost only with their worker.
  void check_lost_tasks(const LostTasks& tasks) const;
  // A drain keeps its id and never holds again, unless its notice is withdrawn.
  void check_command(const WorkerHistory& worker, const control::Message& message) const;
  // A worker whose drain was cancelled stays, and so does one with a running task.
  void check_exit(const WorkerHistory& worker, std::size_t tasks) const;
  // No copy of a version that has been overwritten or removed is served, unless a crash has made
  // the coordinator forget that.
  void check_read(const std::string& key, std::uint64_t version) const;
  // With `every_drain_can_succeed`, a leaver has saved its objects by its deadline, or soon after
  // its notice if the deadline is only assumed.
  void check_kill(const WorkerHistory& worker) const;
  // A report adds up, and names no object as lost while its worker is only suspect.
  void check_report(const DrainReport& report) const;

  Duration lease{};
  // Whether a worker with room for everything stays, and can always be reached by its peers.
  bool every_drain_can_succeed = false;

 private:
  [[nodiscard]] Duration silence(const WorkerHistory& worker) const {
    return history_.attentive_time() - worker.heard_at;
  }
  [[nodiscard]] bool may_count_as_lost(const std::string& name) const;

  const Environment& environment_;
  const History& history_;
};

}  // namespace sluice::simulation
