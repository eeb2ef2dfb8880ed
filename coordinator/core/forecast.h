#pragma once

#include <cstdint>
#include <vector>

#include "base/vocabulary.h"
#include "sluice/policy.h"

namespace sluice::core {

// A possible destination, and what a probe showed of the path to it.
struct Prospect {
  ProbeResult path;
  std::uint64_t room = 0;
};

inline constexpr std::uint64_t kForecastObjectBytes = 1'000'000;

// The most that the planner would expect a lone leaver to save, in objects of
// kForecastObjectBytes, if it started as soon as it got a notice of this length.
[[nodiscard]] std::uint64_t savable_bytes(const Policy& policy, Duration notice,
                                          const std::vector<Prospect>& prospects);

}  // namespace sluice::core
