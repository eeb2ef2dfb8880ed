#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "sluice/log.h"
#include "sluice/status.h"
#include "sluice/types.h"

namespace sluice::sim {

struct Totals {
  std::uint64_t lost_bytes = 0;
  std::uint64_t lost_irreplaceable_bytes = 0;
  double lost_recompute_seconds = 0;
  // Each arrival counts, so an object that moves twice counts twice. An early copy counts only if
  // it is not dropped again, and a spare copy never.
  std::uint64_t moved_bytes = 0;
  // Every byte that was sent, for any purpose.
  std::uint64_t wire_bytes = 0;
};

struct TimelineEntry {
  Duration at{};
  LogLevel level = LogLevel::info;
  std::string text;
};

using Narrator = std::function<void(const TimelineEntry&)>;

// An unbroken stretch of sending. Workers are indices into the scenario.
struct Stream {
  std::size_t from = 0;
  std::size_t to = 0;
  Duration began_at{};
  Duration ended_at{};
  std::uint64_t bytes = 0;
};

struct WorkerHistory {
  std::optional<Duration> left_at;
  std::uint64_t most_bytes = 0;
};

// What protection had cost when the first notice came.
struct CostAhead {
  std::uint64_t held_in_memory = 0;
  std::uint64_t held_on_parking = 0;
  std::uint64_t wire_bytes = 0;
};

struct Outcome {
  // At the end, with times counted from 0.
  Status status;
  Totals totals;
  std::vector<Stream> streams;
  // In the order of the scenario.
  std::vector<WorkerHistory> workers;
  std::optional<CostAhead> ahead;
};

}  // namespace sluice::sim
