#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/format.h"
#include "base/vocabulary.h"
#include "sluice/error.h"

namespace sluice::transfer {

// The end of a caller's time-out, which runs from construction. Without one, it never comes.
class Deadline {
 public:
  Deadline() = default;
  explicit Deadline(std::optional<Duration> timeout) {
    if (!timeout) return;
    timeout_ = std::min(*timeout, kLongestDuration);
    at_ = std::chrono::steady_clock::now() + timeout_;
  }

  [[nodiscard]] TimePoint at() const { return at_; }
  [[nodiscard]] Error error() const {
    return {Errc::timed_out, "timed out after " + format_duration(timeout_)};
  }

  void throw_if_passed() const {
    if (std::chrono::steady_clock::now() >= at_) throw error();
  }

 private:
  Duration timeout_{};
  TimePoint at_ = TimePoint::max();
};

}  // namespace sluice::transfer
