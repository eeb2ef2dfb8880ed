#pragma once

#include <map>
#include <set>

#include "coordinator/server/directory/directory.h"
#include "coordinator/server/journal/persistent_state.h"
#include "coordinator/server/sessions.h"

namespace sluice::server {

// Finds what was lost while no coordinator ran. The journal has no directory, so it keeps totals:
// each worker's, and the fleet's with each object once. After a restart, whatever the workers have
// not reported within a lease went with those that have not returned.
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
  // The directory has grown from `before` by a worker's report, and not by a write.
  void count_found(Directory::Totals before);

  // Whether objects are missing that a worker may yet bring back.
  [[nodiscard]] bool awaits_objects() const { return !absent_.empty() && missing().objects > 0; }

  // Call it every Sessions::kBeatInterval. Beats are counted, so that a pause is no absence.
  void beat();
  // Call it at the end of every step.
  void run();
  [[nodiscard]] TimePoint wake_at() const {
    return changed_.empty() ? TimePoint::max() : write_at_;
  }

 private:
  // More may be found than the journal has counted.
  struct Balance {
    std::int64_t bytes = 0;
    std::int64_t objects = 0;

    void add(const auto& totals, int sign) {
      bytes += sign * static_cast<std::int64_t>(totals.bytes);
      objects += sign * static_cast<std::int64_t>(totals.objects);
    }
    [[nodiscard]] core::Amount positive() const;
  };

  [[nodiscard]] core::Amount missing() const;
  void write_fleet();

  Context& context_;
  Sessions& sessions_;
  const Directory& directory_;
  PersistentState& state_;
  std::map<WorkerId, journal::Holdings> absent_;
  // The part of the last coordinator's directory that no worker has reported to this one.
  Balance unfound_;
  std::int64_t beats_left_;
  std::set<WorkerId> changed_;
  TimePoint write_at_;
};

}  // namespace sluice::server
