#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/logger.h"
#include "base/vocabulary.h"
#include "sluice/notice.h"

namespace sluice::notices {

// Called on the watcher's threads, one at a time. They must not block.
struct Listener {
  std::function<void(const Notice&)> on_notice;
  std::function<void(const std::string& source)> on_withdrawn;
};

// Runs the notice sources that the options ask for, on threads of its own.
class Watcher {
 public:
  // Throws Errc::invalid_argument if an option is wrong. No callback comes before `start`.
  Watcher(const NoticeOptions& options, Logger log);
  ~Watcher();

  // The platform's id for this machine, or empty. Blocks for a bounded time.
  [[nodiscard]] std::string machine_id();

  void start(Listener listener);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::notices
