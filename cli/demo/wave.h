#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "cli/demo/timeline.h"
#include "sluice/policy.h"

namespace sluice::cli {

// The last leaver gets SIGTERM, and is killed before its grace is over. The others get AWS's
// notice, which holds.
struct WavePlan {
  std::size_t workers = 6;
  std::size_t leavers = 5;
  std::size_t objects_per_worker = 60;
  std::uint64_t object_bytes = 1'000'000;
  std::uint64_t memory = 160'000'000;
  // These are whole seconds, because the metadata service gives times to the second.
  int spacing = 1;
  int grace = 10;
  int sigterm_grace = 5;
  int killed_after = 2;
  int boot = 7;

  [[nodiscard]] std::size_t objects() const { return workers * objects_per_worker; }
  [[nodiscard]] std::uint64_t bytes_per_worker() const { return objects_per_worker * object_bytes; }
};

struct WaveOutcome {
  // Read back after the last deadline, and compared byte for byte.
  std::size_t intact_objects = 0;
  // The sums of the drains' reports. Early copies that were dropped again do not count as saved.
  std::uint64_t saved_bytes = 0;
  std::uint64_t saved_on_new = 0;
  std::uint64_t copied_early_bytes = 0;
  // From a notice to the end of its hold.
  double mean_hold_seconds = 0;
  std::size_t killed = 0;
};

// Runs the wave on a fleet of its own, and calls `show` as it goes. No process outlives the call.
// Throws Errc::cancelled once `interrupted()`.
[[nodiscard]] WaveOutcome run_wave(const WavePlan& plan, Hold hold,
                                   const std::function<void(const Timeline&)>& show);

}  // namespace sluice::cli
