#pragma once

#include "cli/settings/table.h"
#include "coordinator/sim/scenario.h"

namespace sluice::cli {

// Throws Errc::invalid_argument, with the file and the line.
[[nodiscard]] sim::Scenario read_scenario(const Table& file);

}  // namespace sluice::cli
