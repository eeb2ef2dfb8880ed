#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "cli/demo/timeline.h"
#include "sluice/policy.h"

namespace sluice::cli {

struct WavePlan {
  std::size_t workers = 6;
  std::size_t leavers = 5;
  std::size_t objects_per_worker = 60;
  std::uint64_t object_bytes = 1'000'000;
  std::uint64_t memory = 90'000'000;
  // These are whole seconds, because the metadata service gives times to the second.
  int spacing = 1;
  int grace = 10;
  int boot = 5;

  [[nodiscard]] std::size_t objects() const { return workers * objects_per_worker; }
  [[nodiscard]] std::uint64_t bytes_per_worker() const { return objects_per_worker * object_bytes; }
};

struct WaveOutcome {
  // Read back after the last deadline, and compared byte for byte.
  std::size_t intact_objects = 0;
  std::uint64_t moved_bytes = 0;
  std::uint64_t moved_to_new = 0;
  // From a notice to the first byte sent.
  double mean_hold_seconds = 0;
  std::size_t killed = 0;
};

// Runs the wave on a fleet of its own, and calls `show` as it goes. No process outlives the call.
// Throws Errc::cancelled once `interrupted()`.
[[nodiscard]] WaveOutcome run_wave(const WavePlan& plan, Hold hold,
                                   const std::function<void(const Timeline&)>& show);

}  // namespace sluice::cli
