#pragma once

#include "coordinator/sim/outcome.h"
#include "coordinator/sim/scenario.h"

namespace sluice::sim {

// Runs the real core through the scenario. The same scenario always gives the same outcome.
// Throws std::logic_error if the core breaks one of the rules that World checks.
[[nodiscard]] Outcome simulate(const Scenario& scenario, const Narrator& narrator = {});

}  // namespace sluice::sim
