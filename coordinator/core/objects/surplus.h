#pragma once

#include <optional>
#include <set>

#include "coordinator/core/objects/keeper_checks.h"
#include "coordinator/core/objects/known_copies.h"

namespace sluice::core {

// Has needless copies dropped: an early or parked one whose object has a better place, and with
// Options::single_copy, any further one on a worker that stays. A spare copy is not needless.
class SurplusCopies {
 public:
  SurplusCopies(Context& context, const Members& members, KnownCopies& copies)
      : context_(context), members_(members), copies_(copies) {}

  // The worker has new copies, or counts as staying again.
  void review(WorkerId worker) { to_review_.insert(worker); }
  void on(const Synced& event);

  void run();
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

 private:
  Context& context_;
  const Members& members_;
  KnownCopies& copies_;
  std::set<WorkerId> to_review_;
  KeeperChecks checks_{context_};
  TimePoint run_at_;
};

}  // namespace sluice::core
