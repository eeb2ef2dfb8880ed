#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/logger.h"
#include "worker/notices/platform.h"

namespace sluice::notices {

// Either is empty where the platform has none.
struct Identity {
  std::string machine;
  std::string zone;
};

// Asks the platform's sources in turn. Throws the first failure if none of them knows the machine.
[[nodiscard]] Identity read_identity(const Platform& platform, const Logger& log,
                                     const std::stop_token& stop);

// Asks for the machine's identity, on a thread of its own, until the platform answers. Thread-safe.
class IdentityFinder {
 public:
  // `on_late` gets an identity that comes after a `wait` has given up.
  IdentityFinder(const Platform& platform, Logger log,
                 std::function<void(const Identity&)> on_late);

  // Starts to ask, unless that has begun. Returns nothing once that has failed `tries` times.
  [[nodiscard]] std::optional<Identity> wait(int tries);

 private:
  [[nodiscard]] std::string read(const std::stop_token& stop);
  Duration on_reading(const std::string& reading);

  const Platform& platform_;
  const Logger log_;
  const std::function<void(const Identity&)> on_late_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Identity> identity_;
  int failures_ = 0;
  bool has_given_up_ = false;

  std::jthread thread_;  // last, so that it ends first
};

}  // namespace sluice::notices
