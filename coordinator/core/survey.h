#pragma once

#include "coordinator/core/plan/plan.h"
#include "coordinator/core/state.h"

namespace sluice::core {

// The state as the planner sees it. The senders are in the order of `state.drains`.
[[nodiscard]] plan::Problem survey(const State& state);

// Applies the policy's ceiling to every rate.
void cap_rates(plan::Problem& problem, const Policy& policy);

}  // namespace sluice::core
