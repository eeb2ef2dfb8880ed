#pragma once

#include <utility>

#include <fmt/core.h>

#include "sluice/log.h"

namespace sluice {

// Formats lines for a LogSink, which may be empty.
class Logger {
 public:
  Logger() = default;
  explicit Logger(LogSink sink) : sink_(std::move(sink)) {}

  template <typename... Args>
  void operator()(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    if (sink_) sink_(level, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  LogSink sink_;
};

}  // namespace sluice
