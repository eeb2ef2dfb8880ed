#pragma once

#include <cstdint>
#include <istream>
#include <vector>

#include "coordinator/sim/scenario.h"

// The waves of the benchmark.
namespace sluice::waves {

// A fleet of 3 to 24 workers of 8 to 64 GB, each 10 to 80% full of 20 MB objects, a quarter of them
// irreplaceable. Links are 0.1 to 3 GB/s, drawn evenly on a log scale, and equal in half the waves.
// From 10 to 100% of the workers get notice within up to 90 s, with a firm deadline after 30 or
// 120 s. Each gets a replacement like itself after 40 to 130 s, except in 3 waves of 10.
[[nodiscard]] sim::Scenario random_wave(std::uint64_t seed);

// The same wave with deadlines that are only assumed: each machine dies at a random moment of its
// notice.
[[nodiscard]] sim::Scenario with_early_deaths(sim::Scenario wave, std::uint64_t seed);

// One wave for each burst of removals in a trace of `milliseconds,add|remove,node` rows. The seed
// gives what a trace lacks: sizes and rates. Throws Errc::invalid_argument for a bad row.
// Each removal is taken to have had 120 s of notice, and removals whose notices overlap are one
// wave. A replacement is expected for each, but only the machines that the trace adds join, empty.
[[nodiscard]] std::vector<sim::Scenario> trace_waves(std::istream& trace, std::uint64_t seed);

// The same wave after ten quiet minutes, with a parking worker that has room for everything. All
// other machines are spot, so the core cannot tell which of them will get a notice.
[[nodiscard]] sim::Scenario with_parking_and_quiet(sim::Scenario wave, double parking_bandwidth);

}  // namespace sluice::waves
