#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "base/vocabulary.h"
#include "coordinator/sim/simulate.h"

// Short ways to write scenarios, and to read their outcomes.
namespace sluice::sim {

using namespace std::chrono_literals;

inline constexpr std::uint64_t kMB = 1'000'000;
inline constexpr std::uint64_t kGB = 1'000'000'000;

// Unless a test says otherwise, links carry 1 GB/s and objects are irreplaceable.
inline WorkerSpec peer(std::string name, std::uint64_t memory, std::uint64_t held = 0,
                       std::uint64_t object_size = 100 * kMB) {
  return {.name = std::move(name),
          .memory = memory,
          .bandwidth = 1e9,
          .objects = {{held / object_size, object_size}}};
}

inline WorkerSpec leaver(std::string name, std::uint64_t held, Duration notice_at = 0s,
                         Duration grace = 120s, std::uint64_t object_size = 100 * kMB) {
  WorkerSpec spec = peer(std::move(name), 64 * kGB, held, object_size);
  spec.notice_at = notice_at;
  spec.grace = grace;
  return spec;
}

inline WorkerSpec replacement(std::string name, std::optional<Duration> joins_at) {
  WorkerSpec spec = peer(std::move(name), 64 * kGB);
  spec.announced_at = 0s;
  spec.joins_at = joins_at;
  return spec;
}

inline DrainReport drain_of(const Outcome& outcome, const std::string& worker) {
  const auto it = std::ranges::find(outcome.status.drains, worker, &DrainReport::worker);
  if (it == outcome.status.drains.end()) throw std::out_of_range("no drain of " + worker);
  return *it;
}

// The time at 1 GB/s that the leaver's early copies have taken off the rest of its drain.
inline double seconds_copied_early(const Outcome& outcome, const std::string& worker) {
  return static_cast<double>(drain_of(outcome, worker).copied_early_bytes) / kGB;
}

inline std::uint64_t bytes_on(const Outcome& outcome, const std::string& worker) {
  const auto it = std::ranges::find(outcome.status.workers, worker, &WorkerStatus::name);
  if (it == outcome.status.workers.end()) throw std::out_of_range("no worker " + worker);
  return it->bytes;
}

}  // namespace sluice::sim
