#pragma once

#include "coordinator/core/plan/plan.h"
#include "coordinator/core/state.h"

namespace sluice::core {

// The state as the planner sees it. The senders are in the order of `state.drains`.
[[nodiscard]] plan::Problem make_problem(const State& state);

// What to assume of a link that has no measurement of its own.
[[nodiscard]] double rate_to_assume(const Members& fleet);

// The member's own link, with no deadline and no data yet.
[[nodiscard]] plan::Sender as_sender(const Member& member, double assumed_rate);

// Applies the policy's ceiling to every rate.
void cap_rates(plan::Problem& problem, const Policy& policy);

}  // namespace sluice::core
