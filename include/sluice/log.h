#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace sluice {

enum class LogLevel { debug, info, warning, error };

// Receives one line at a time, from any of Sluice's threads. An empty sink discards them.
using LogSink = std::function<void(LogLevel, std::string_view)>;

// Something that the coordinator has decided or learnt. Its strings may hold any bytes that a key,
// a name or a provider's message holds, so escape them for wherever they go.
struct Decision {
  LogLevel level = LogLevel::info;
  // For programs, such as "hold". docs/operating.md lists them, and later releases may add more.
  std::string kind;
  // The worker, machine or pool that it concerns, or empty.
  std::string subject;
  // The drain that it belongs to, or 0.
  std::uint64_t drain = 0;
  // For a person: what happened, and why. The wording may change.
  std::string message;
  // The part of `message` that says why. Empty for a plain fact, such as a worker that has joined.
  std::string reason;
};

}  // namespace sluice
