#pragma once

#include <exception>
#include <functional>

#include "base/decision.h"
#include "base/logger.h"
#include "sluice/coordinator.h"

namespace sluice::server {

// Hands decisions to `on_decision`, or else to the log.
class DecisionLog {
 public:
  explicit DecisionLog(const CoordinatorOptions& options)
      : log_(options.log), on_decision_(options.on_decision) {}

  void operator()(const Decision& decision) const {
    if (!on_decision_) return log_(decision.level, "{}", log_line(decision));
    try {
      on_decision_(decision);
    } catch (const std::exception& error) {
      log_(LogLevel::error, "on_decision threw: {}", error.what());
    }
  }

 private:
  Logger log_;
  std::function<void(const Decision&)> on_decision_;
};

}  // namespace sluice::server
