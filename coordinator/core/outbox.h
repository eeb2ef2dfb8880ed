#pragma once

#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "base/decision.h"
#include "coordinator/core/commands.h"

namespace sluice::core {

// Collects the commands of one step.
class Outbox {
 public:
  [[nodiscard]] CommandId next_id() { return ++last_id_; }

  void push(Command command) { commands_.push_back(std::move(command)); }

  void note(LogLevel level, Topic topic, std::string what, std::string reason = {}) {
    push(make_decision(level, topic, std::move(what), std::move(reason)));
  }

  [[nodiscard]] std::vector<Command> take() { return std::exchange(commands_, {}); }

 private:
  std::vector<Command> commands_;
  CommandId last_id_ = 0;
};

}  // namespace sluice::core
