#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "coordinator/core/measure/prober.h"
#include "coordinator/core/protect/spare_drops.h"

namespace sluice::core {

// Has the spare copies planned when something has changed, and hands each part its share: workers
// to list, links to measure, routes to the SendTracker, and copies to drop.
class Protector {
 public:
  Protector(Context& context, const View& view, Members& members, KnownCopies& copies,
            SendTracker& sends, Prober& prober, SpareDrops& drops)
      : context_(context),
        view_(view),
        members_(members),
        copies_(copies),
        sends_(sends),
        prober_(prober),
        drops_(drops) {}

  [[nodiscard]] std::optional<TimePoint> wake_at() const;
  void run();

 private:
  // Returns the workers whose links are being measured.
  [[nodiscard]] std::set<WorkerId> measure_links();
  // Returns false if no fitting partner is free.
  bool probe(const Member& member);
  void run_again_by(TimePoint time) {
    run_again_at_ = std::min(time, run_again_at_.value_or(time));
  }
  void assign_routes(const SparePlan& plan, const std::set<WorkerId>& unmeasured);
  void keep_leavers(const SparePlan& plan);
  void log_problems(const SparePlan& plan);

  Context& context_;
  const View& view_;
  Members& members_;
  KnownCopies& copies_;
  SendTracker& sends_;
  Prober& prober_;
  SpareDrops& drops_;

  std::uint64_t changes_seen_ = 0;
  TimePoint ran_at_ = kLongAgo;
  // When something is due that no event may announce.
  std::optional<TimePoint> run_again_at_;

  struct Measurement {
    TimePoint due_since;
    TimePoint probed_at = kLongAgo;
  };
  std::map<WorkerId, Measurement> measurements_;
  // When the log last told of each worker's lack of room, and of its immovable objects.
  std::map<WorkerId, TimePoint> told_of_room_;
  std::map<WorkerId, TimePoint> told_of_immovables_;
};

}  // namespace sluice::core
