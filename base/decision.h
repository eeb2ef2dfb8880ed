#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "sluice/log.h"

namespace sluice {

// What a Decision is about. Kinds are a stable interface, and docs/operating.md lists them.
struct Topic {
  std::string_view kind;
  std::string_view subject;
  std::uint64_t drain = 0;
};

[[nodiscard]] inline Decision make_decision(LogLevel level, Topic topic, std::string what,
                                            std::string reason = {}) {
  if (!reason.empty()) what += ": " + reason;
  return {level,       std::string(topic.kind), std::string(topic.subject),
          topic.drain, std::move(what),         std::move(reason)};
}

// Formats a decision as a line of a text log.
[[nodiscard]] inline std::string log_line(const Decision& decision) {
  if (decision.drain == 0) return decision.message;
  return "drain " + std::to_string(decision.drain) + ": " + decision.message;
}

}  // namespace sluice
