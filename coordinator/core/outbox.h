#pragma once

#include <utility>
#include <vector>

#include <fmt/core.h>

#include "coordinator/core/commands.h"

namespace sluice::core {

// Collects the commands of one step.
class Outbox {
 public:
  [[nodiscard]] CommandId next_id() { return ++last_id_; }

  void push(Command command) { commands_.push_back(std::move(command)); }

  template <typename... Args>
  void note(LogLevel level, DrainId drain, fmt::format_string<Args...> format, Args&&... args) {
    push(Note{level, drain, fmt::format(format, std::forward<Args>(args)...)});
  }

  [[nodiscard]] std::vector<Command> take() { return std::exchange(commands_, {}); }

 private:
  std::vector<Command> commands_;
  CommandId last_id_ = 0;
};

}  // namespace sluice::core
