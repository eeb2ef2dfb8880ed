#pragma once

#include <algorithm>
#include <chrono>

#include "base/vocabulary.h"

namespace sluice::control {

// The pause before a drain is asked about again. It is a small share of the wait so far, so that a
// short drain's end is seen at once, and a long hold costs the coordinator little.
[[nodiscard]] constexpr Duration poll_pause(Duration waited) {
  using namespace std::chrono_literals;
  return std::clamp<Duration>(waited / 50, 1ms, 100ms);
}

}  // namespace sluice::control
