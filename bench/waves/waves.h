#pragma once

#include <cstdint>
#include <istream>
#include <vector>

#include "coordinator/sim/scenario.h"

// The waves of the benchmark. docs/simulate.md states what they assume.
namespace sluice::waves {

[[nodiscard]] sim::Scenario random_wave(std::uint64_t seed);

// The same wave with deadlines that are only assumed: each machine dies at a random moment of its
// notice.
[[nodiscard]] sim::Scenario with_early_deaths(sim::Scenario wave, std::uint64_t seed);

// One wave for each burst of removals in a trace of `milliseconds,add|remove,node` rows. The seed
// gives what a trace lacks: sizes and rates. Throws Errc::invalid_argument for a bad row.
[[nodiscard]] std::vector<sim::Scenario> trace_waves(std::istream& trace, std::uint64_t seed);

// The same wave after ten quiet minutes, with a parking worker that has room for everything. All
// other machines are spot, so the core cannot tell which of them will get a notice.
[[nodiscard]] sim::Scenario with_parking_and_quiet(sim::Scenario wave, double parking_bandwidth);

}  // namespace sluice::waves
