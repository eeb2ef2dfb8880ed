#pragma once

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <span>

#include <fmt/core.h>

namespace sluice {

// The whole of a program `name [COUNT [FIRST_SEED]]`. `run(seed, verbose)` throws if the seed
// fails, and is verbose if the seed is the only one. Returns the exit status.
int run_seeds(const char* name, std::span<char*> arguments, const auto& run) {
  constexpr std::uint64_t kMostFailures = 10;
  const auto number = [&](std::size_t i, std::uint64_t otherwise) -> std::uint64_t {
    return i < arguments.size() ? std::strtoull(arguments[i], nullptr, 10) : otherwise;
  };
  const std::uint64_t count = number(1, 5000);
  const std::uint64_t first = number(2, 1);
  if (count == 0) {
    fmt::print(stderr, "usage: {} [COUNT [FIRST_SEED]]\n", name);
    return 2;
  }
  std::uint64_t failed = 0;
  std::uint64_t seed = first;
  for (; seed < first + count && failed < kMostFailures; ++seed) {
    try {
      run(seed, count == 1);
    } catch (const std::exception& error) {
      fmt::print("seed {}: {}\n  replay: scripts/chaos {} 1 {}\n", seed, error.what(), name, seed);
      ++failed;
    }
  }
  fmt::print("{} seeds, {} failed\n", seed - first, failed);
  return failed == 0 ? 0 : 1;
}

}  // namespace sluice
