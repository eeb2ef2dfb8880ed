#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/logger.h"
#include "worker/notices/source.h"
#include "worker/notices/watcher.h"

namespace sluice::notices {

// Picks the news out of one source's readings, and says how long to pause before the next one.
// It has no clock and does no I/O.
class Tracker {
 public:
  Tracker(std::string source, Listener listener, Logger log);

  Duration on_reading(const std::optional<Warning>& warning, TimePoint now);
  Duration on_failure(std::string_view why, TimePoint now);

 private:
  std::string source_;
  Listener listener_;
  Logger log_;
  std::optional<TimePoint> deadline_;
  // Both are set while the source cannot be read.
  std::optional<Duration> backoff_;
  std::optional<TimePoint> complained_at_;
};

}  // namespace sluice::notices
