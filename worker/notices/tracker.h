#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/logger.h"
#include "worker/notices/source.h"
#include "worker/notices/watcher.h"

namespace sluice::notices {

// Turns one source's readings into notices and withdrawals, and says how long to pause before the
// next reading. It has no clock and does no I/O. Of the listener, it uses `on_notice` and
// `on_withdrawn`.
class Tracker {
 public:
  Tracker(Source::Traits source, bool drain_on_risk, Listener listener, Logger log);

  Duration on_reading(const std::optional<Warning>& reading, TimePoint now);
  Duration on_failure(std::string_view why, TimePoint now);

  [[nodiscard]] bool at_risk() const { return at_risk_; }
  // The source's name and why it cannot be read, or empty if it can.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  // What the listener has been told.
  struct Announced {
    std::string event;
    std::optional<TimePoint> deadline;
    bool at_once = false;
    bool firm = true;
  };

  // Applies what depends on this worker's first reading.
  [[nodiscard]] std::optional<Warning> in_context(std::optional<Warning> reading, TimePoint now);
  void announce(const Warning& warning, TimePoint now);
  void withdraw();

  Source::Traits source_;
  bool drain_on_risk_;
  Listener listener_;
  Logger log_;
  std::optional<Announced> announced_;
  bool at_risk_ = false;
  bool has_read_ = false;
  // The warning of the first reading, for as long as it stands.
  std::optional<Warning> old_;
  std::optional<Duration> first_time_left_;
  // These hold only while the source cannot be read.
  std::string failure_;
  Duration backoff_{};
  TimePoint failure_logged_at_;
};

}  // namespace sluice::notices
