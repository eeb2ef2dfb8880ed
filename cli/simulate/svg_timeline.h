#pragma once

#include <string>

#include "coordinator/sim/outcome.h"
#include "coordinator/sim/scenario.h"

namespace sluice::cli {

// An SVG timeline, with one row for each worker.
[[nodiscard]] std::string draw_outcome(const sim::Scenario& scenario, const sim::Outcome& outcome);

}  // namespace sluice::cli
