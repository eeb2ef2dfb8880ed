#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "coordinator/core/measure/prober.h"

namespace sluice::core {

// Measures the paths of the holds that copy only a sample. It sends early copies in a few short
// bursts, and a probe only where no object fits the budget or has room.
//
// The first burst shows the rate. The later ones watch for a link that slows. They end at the last
// moment at which a drain at half the rate could still start in time.
class Sampler {
 public:
  Sampler(Context& context, const View& view, SendTracker& sends, Prober& prober)
      : context_(context), view_(view), sends_(sends), prober_(prober) {}

  // Starts the bursts that are due. Call it after each plan.
  void run();
  // Whether early copies, or a probe in their place, are under way from the leaver.
  [[nodiscard]] bool is_sampling(const Drain& drain) const;
  // Whether a burst that is under way or due may yet change what is known of these paths.
  [[nodiscard]] bool is_measuring(const Drain& drain, const std::vector<Outlook::Leg>& legs) const;

 private:
  struct Progress {
    std::uint64_t budget = 0;
    std::uint64_t spent = 0;
    std::size_t bursts = 0;
    TimePoint busy_at;
    std::set<WorkerId> tried;
  };

  void sample(const Drain& drain, Progress& progress);
  [[nodiscard]] bool is_unknown(const Drain& drain, const Progress& progress, WorkerId to) const;
  [[nodiscard]] bool check_is_due(const Drain& drain, const Progress& progress,
                                  std::uint64_t bursts_left) const;

  Context& context_;
  const View& view_;
  SendTracker& sends_;
  Prober& prober_;
  std::map<DrainId, Progress> progress_;
};

}  // namespace sluice::core
