#pragma once

#include <vector>

#include "coordinator/core/plan/plan.h"
#include "coordinator/core/state.h"

// What workers are told beforehand, so that a leaver can finish without its host.
namespace sluice::core {

// Gives a new leaver its notices, which cannot wait for the first plan.
void open_fallback(State& state, const Drain& drain);

// Gives the leaver its part of the plan, unless it has much the same already.
void update_fallback(State& state, Drain& drain, const plan::Problem& problem,
                     const plan::Route& route);

[[nodiscard]] std::vector<Share> find_fallback_peers(const Members& fleet);

}  // namespace sluice::core
