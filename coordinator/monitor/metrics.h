#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "sluice/status.h"

namespace sluice::monitor {

// Sums over every drain that has been seen. The status forgets old reports and corrects others,
// but a counter may only grow, so each drain adds the most that it has ever shown.
class DrainCounters {
 public:
  void add(const std::vector<DrainReport>& drains);

  std::uint64_t saved_bytes = 0;
  std::uint64_t lost_bytes = 0;
  std::uint64_t lost_objects = 0;
  // The number of ended drains, by their first outcome after `running`.
  std::map<DrainOutcome, std::uint64_t> ended{
      {DrainOutcome::complete, 0}, {DrainOutcome::partial, 0}, {DrainOutcome::cancelled, 0}};

 private:
  struct Counted {
    std::uint64_t saved_bytes = 0;
    std::uint64_t lost_bytes = 0;
    std::uint64_t lost_objects = 0;
    bool ended = false;
  };

  // What has been counted so far for each drain in the latest status.
  std::map<std::uint64_t, Counted> counted_;
};

inline constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

// In Prometheus's text format.
[[nodiscard]] std::string render_metrics(const Status& status, const DrainCounters& counters);

}  // namespace sluice::monitor
