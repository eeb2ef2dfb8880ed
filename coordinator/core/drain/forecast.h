#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "base/vocabulary.h"
#include "sluice/policy.h"
#include "sluice/status.h"

// What the planner would make of a notice that has not come.
namespace sluice::core {

struct View;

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

// A member of a wave, and what it holds that has no copy outside the wave.
struct Exposure {
  WorkerId worker = 0;
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
};

// One for each of the wave's members, in the same order. It counts on no replacement.
[[nodiscard]] std::vector<Forecast> forecast_wave(const View& view,
                                                  const std::vector<Exposure>& wave);

// One for each member that neither leaves nor parks. The cost grows with their number, and not with
// its square.
[[nodiscard]] std::unordered_map<WorkerId, Forecast> forecast_each(const View& view);

}  // namespace sluice::core
