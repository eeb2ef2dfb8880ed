#pragma once

#include <algorithm>
#include <cstdint>

#include "coordinator/core/machines/messages.h"

namespace sluice::core {

// How many machines the fleet should have.
struct Target {
  const FleetOptions& limits;
  std::uint32_t scaled = 0;
  std::uint32_t demanded = 0;
  TimePoint scaled_at;
  // A `scale` is an order. Demand comes and goes, so machines outlast it until they are idle.
  bool shrinks_at_once = false;

  // Idleness never takes the fleet below this.
  [[nodiscard]] std::uint32_t floor() const { return std::clamp(demanded, limits.min, limits.max); }
  [[nodiscard]] std::uint32_t value() const { return std::clamp(scaled, floor(), limits.max); }
  [[nodiscard]] Duration idle_timeout() const {
    return limits.idle_timeout.value_or(std::chrono::minutes{5});
  }
};

}  // namespace sluice::core
