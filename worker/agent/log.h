#pragma once

#include <utility>

#include <fmt/core.h>

#include "worker/agent/events.h"

namespace sluice::worker {

template <typename... Args>
void log(Outputs& outputs, LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  outputs.emplace_back(output::Log{level, fmt::format(format, std::forward<Args>(args)...)});
}

}  // namespace sluice::worker
