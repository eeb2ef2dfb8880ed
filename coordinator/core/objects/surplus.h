#pragma once

#include <map>
#include <optional>
#include <set>

#include "coordinator/core/objects/known_copies.h"

namespace sluice::core {

inline constexpr Duration kKeeperAnswersWithin = std::chrono::milliseconds{500};

// Has needless copies dropped: an early or parked one whose object has a better place, and with
// Options::single_copy, any second one on a worker that stays.
//
// The worker that keeps its copy may have a notice that has not got through, and may be relying on
// the other copy in a solo drain. So it must first answer a Sync, and soon: a worker drains alone
// only after it has heard nothing for several times as long.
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
  struct Request {
    CommandId id = 0;
    TimePoint expires_at;
  };

  Context& context_;
  const Members& members_;
  KnownCopies& copies_;
  std::set<WorkerId> to_review_;
  // By the worker that is to keep its copies.
  std::map<WorkerId, Request> requests_;
  TimePoint run_at_;
};

}  // namespace sluice::core
