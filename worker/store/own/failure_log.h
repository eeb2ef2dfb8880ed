#pragma once

#include <atomic>
#include <chrono>
#include <utility>

#include "base/logger.h"
#include "base/vocabulary.h"
#include "sluice/error.h"

namespace sluice::worker {

// Logs a store's failures, but not all of them: a broken store fails at every poll, or for every
// object. Thread-safe.
class FailureLog {
 public:
  explicit FailureLog(Logger log) : log_(std::move(log)) {}

  void add(const Error& error) {
    const TimePoint now = std::chrono::steady_clock::now();
    if (now < quiet_until_.load()) return;
    quiet_until_ = now + kQuietFor;
    log_(LogLevel::error, "{}", error.what());
  }

  // Returns false if the call has thrown an Error, which it logs.
  template <typename Call>
  bool attempt(Call call) {
    try {
      call();
      return true;
    } catch (const Error& error) {
      add(error);
      return false;
    }
  }

 private:
  static constexpr std::chrono::seconds kQuietFor{5};

  Logger log_;
  std::atomic<TimePoint> quiet_until_ = TimePoint::min();
};

}  // namespace sluice::worker
