#pragma once

#include <chrono>
#include <cstdint>
#include <random>

#include "sluice/types.h"

namespace sluice {

// The standard distributions differ between libraries, and a seed must replay anywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  bool chance(std::uint64_t percent) { return below(100) < percent; }
  Duration within(std::uint64_t seconds) {
    return std::chrono::milliseconds{below(seconds * 1000)};
  }
  Duration between(Duration least, Duration most) {
    return least + Duration(below((most - least).count() + 1));
  }
  auto& one_of(auto& items) { return items[below(items.size())]; }

 private:
  std::mt19937_64 random_;
};

}  // namespace sluice
