#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/vocabulary.h"

namespace sluice::core {

// How many launches may be under way after the provider has said that it gets too many calls. There
// is a pause, and then one at a time. Each one that gets through allows one more.
class Throttle {
 public:
  // Returns false if a pause has begun already: calls that are throttled together count once.
  bool slow_down(TimePoint now) {
    if (now < resumes_at_) return false;
    pause_ = std::clamp<Duration>(2 * pause_, kShortestPause, kLongestPause);
    resumes_at_ = now + pause_;
    limit_ = 1;
    return true;
  }
  void speed_up() {
    pause_ = {};
    if (limit_) ++*limit_;
  }
  // No launch waits any more.
  void lift() { *this = {}; }

  [[nodiscard]] bool allows(std::uint32_t under_way, TimePoint now) const {
    return now >= resumes_at_ && (!limit_ || under_way < *limit_);
  }
  [[nodiscard]] Duration pause() const { return pause_; }

 private:
  static constexpr Duration kShortestPause = std::chrono::seconds{1};
  static constexpr Duration kLongestPause = std::chrono::seconds{16};

  std::optional<std::uint32_t> limit_;
  Duration pause_{};
  TimePoint resumes_at_ = kLongAgo;
};

}  // namespace sluice::core
