#pragma once

#include <cstdint>

#include "coordinator/sim/scenario.h"

namespace sluice::waves {

// The bytes on the workers that get a notice.
[[nodiscard]] std::uint64_t bytes_at_stake(const sim::Scenario& scenario);

// The most of them that any policy could save, even one that knows the future, may cut objects up,
// and relays through any worker. Its one restriction is that no worker sends before its own notice.
// `link_share` scales every link.
[[nodiscard]] std::uint64_t most_savable(const sim::Scenario& scenario, double link_share = 1);

}  // namespace sluice::waves
