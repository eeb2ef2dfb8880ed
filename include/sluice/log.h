#pragma once

#include <functional>
#include <string_view>

namespace sluice {

enum class LogLevel { debug, info, warning, error };

// Receives one line at a time, from any of Sluice's threads. An empty sink discards them.
using LogSink = std::function<void(LogLevel, std::string_view)>;

}  // namespace sluice
