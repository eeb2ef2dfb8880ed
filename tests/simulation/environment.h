#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include "coordinator/sim/clock.h"
#include "tests/support/dice.h"

namespace sluice::simulation {

using namespace std::chrono_literals;
using Action = sim::Clock::Action;

// Virtual time, chance and the trace, which every part of one run shares.
class Environment {
 public:
  Environment(std::uint64_t seed, bool verbose) : dice(seed), verbose_(verbose) {}

  [[nodiscard]] TimePoint now() const { return clock.now(); }

  void run_until(TimePoint time) {
    while (clock.run_next(time, {})) {
    }
    clock.move_to(time);
  }

  template <typename... Arguments>
  void trace(std::string_view who, fmt::format_string<Arguments...> format,
             Arguments&&... arguments) const {
    if (!verbose_) return;
    fmt::print("{:8.4f}  {:12} {}\n", to_seconds(now().time_since_epoch()), who,
               fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  Dice dice;
  sim::Clock clock{no_links_};

 private:
  static inline sim::Network no_links_{0};
  bool verbose_;
};

}  // namespace sluice::simulation
