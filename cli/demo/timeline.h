#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/terminal.h"
#include "sluice/status.h"

namespace sluice::cli {

// What has happened to one worker so far. Times are Unix seconds.
struct TimelineRow {
  std::string name;
  std::uint64_t bytes = 0;
  // Only a replacement has a launch time.
  std::optional<double> launched_at;
  std::optional<double> joined_at;
  std::optional<double> kill_at;
  // How long before the deadline that is.
  int seconds_early = 0;
  std::optional<DrainReport> drain;
  // When early copies had made all of its objects safe.
  std::optional<double> safe_at;
  // The worker was still running at `kill_at`.
  bool killed = false;
};

struct Timeline {
  double start = 0;
  double now = 0;
  double end = 0;
  std::vector<TimelineRow> rows;
};

// Draws the timeline in `width` columns, with a row for each worker.
[[nodiscard]] Lines render_timeline(const Timeline& timeline, std::size_t width, bool colour);

// Reports the timeline as plain lines, for output that is not a terminal.
class TimelineEvents {
 public:
  // The events that no earlier call has returned, oldest first.
  [[nodiscard]] Lines take_new(const Timeline& timeline);

 private:
  std::set<std::string> reported_;
};

}  // namespace sluice::cli
