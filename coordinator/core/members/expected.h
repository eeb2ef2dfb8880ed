#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "coordinator/core/events.h"

namespace sluice::core {

// The workers that are on their way: those that the host has announced, and the ledger's launches.
class ExpectedWorkers {
 public:
  void announce(const Expected& expected, TimePoint now) {
    announced_ = expected.count;
    announced_due_ = now + expected.in;
  }
  void joined() { announced_ -= std::min(announced_, 1U); }
  // Returns whether the number has changed.
  bool set_launches(std::uint32_t count, TimePoint due) {
    launches_due_ = due;
    return std::exchange(launches_, count) != count;
  }

  [[nodiscard]] std::uint32_t announced(TimePoint now) const {
    return now > announced_due_ + kLapsesAfter ? 0 : announced_;
  }
  [[nodiscard]] std::uint32_t count(TimePoint now) const { return announced(now) + launches_; }
  // When the first of them is due, which may be past. Empty if none is expected.
  [[nodiscard]] std::optional<TimePoint> due(TimePoint now) const {
    if (count(now) == 0) return {};
    return announced(now) == 0 ? launches_due_ : std::min(announced_due_, launches_due_);
  }

 private:
  static constexpr Duration kLapsesAfter = std::chrono::minutes{2};

  std::uint32_t announced_ = 0;
  TimePoint announced_due_;
  std::uint32_t launches_ = 0;
  TimePoint launches_due_ = TimePoint::max();
};

}  // namespace sluice::core
