#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/server/directory/directory.h"
#include "coordinator/server/journal/persistent_state.h"
#include "coordinator/server/sessions.h"

namespace sluice::server {

// Finds what was lost while no coordinator ran. The journal has no directory, so it keeps totals:
// each worker's, and the fleet's with each object once. After a restart, whatever the workers have
// not reported within a lease went with those that are absent. Their losses shrink again as objects
// turn up.
//
// Example: a and b held 10 objects each, and the fleet 14. Only b returns, so a has lost 4.
class Roster {
 public:
  Roster(Context& context, Sessions& sessions, const Directory& directory, PersistentState& state,
         journal::StoredRoster stored, Duration lease);

  // A returning worker has reported all that it holds.
  void resume(const Session& session);
  // The worker's totals have changed.
  void change(WorkerId worker) { changed_.insert(worker); }
  // The worker's session has ended.
  void leave(WorkerId worker);

  // Objects of an earlier coordinator's time have turned up, and they were in no loss by their
  // keys.
  void count_found(core::Amount found);
  // The same, on the disk of a parking worker that has just started. That may be any disk, so they
  // make up only for absent parking workers.
  void count_parked(const Session& parking, core::Amount found);
  // A peer has these from the worker's solo drain.
  void count_sent(WorkerId sender, const std::vector<ObjectInfo>& objects);
  // The operator has given up all that is lost.
  void forget_losses();

  // The absent workers that may yet bring missing objects, and are not reported as lost so far.
  [[nodiscard]] std::vector<std::string> awaited() const;

  // Call it every Sessions::kBeatInterval. Beats are counted, so that a pause is no absence.
  void beat();
  // Call it at the end of every step, and then run the core.
  void run();
  [[nodiscard]] TimePoint wake_at() const {
    return changed_.empty() ? TimePoint::max() : write_at_;
  }

 private:
  struct Absent {
    // While it is awaited, the most that can be lost with it. After that, its loss.
    journal::Holdings holdings;
    // What the core was last told.
    core::Amount reported;
  };

  [[nodiscard]] bool is_waiting() const;
  void assign_losses();
  void write_fleet();

  Context& context_;
  Sessions& sessions_;
  const Directory& directory_;
  PersistentState& state_;
  std::map<WorkerId, Absent> absent_;
  // The part of earlier coordinators' objects that no worker has reported to this one.
  core::Amount missing_;
  std::int64_t beats_left_;
  bool must_assign_ = true;
  std::vector<std::string> last_awaited_;
  std::set<WorkerId> changed_;
  TimePoint write_at_;
};

}  // namespace sluice::server
