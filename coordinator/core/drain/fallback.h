#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/core/drain/drain.h"
#include "coordinator/core/members/members.h"
#include "coordinator/core/plan/plan.h"

// What workers are told beforehand, so that a leaver can finish without its host.
namespace sluice::core {

// Gives one leaver its part of each plan, unless it has much the same already.
class FallbackUpdater {
 public:
  void update(Context& context, const Drain& drain, const plan::Problem& problem,
              const plan::Route& route);

 private:
  std::vector<std::string> sources_;
  std::optional<TimePoint> deadline_;
  std::vector<WorkerId> receivers_;
  TimePoint expires_at_;
};

[[nodiscard]] std::vector<Share> find_fallback_peers(const Members& members);

}  // namespace sluice::core
