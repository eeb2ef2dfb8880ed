#pragma once

#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "base/decision.h"
#include "coordinator/core/core.h"

namespace sluice::core {

// What every part of the core needs during a step: the options, the time, and a way to issue
// commands. It holds nothing about the fleet.
class Context {
 public:
  explicit Context(Options options) : options_(std::move(options)) {}

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Policy& policy() const { return options_.policy; }
  [[nodiscard]] TimePoint now() const { return now_; }
  [[nodiscard]] double unix_time(TimePoint time) const {
    return options_.unix_epoch + to_seconds(time.time_since_epoch());
  }

  [[nodiscard]] CommandId next_id() { return ++last_id_; }
  void issue(Command command) { commands_.push_back(std::move(command)); }
  void note(LogLevel level, Topic topic, std::string what, std::string reason = {}) {
    issue(make_decision(level, topic, std::move(what), std::move(reason)));
  }

  // Says that something has changed on which the plan rests.
  void request_plan() {
    plan_is_requested_ = true;
    ++changes_;
  }
  // How often a plan has been requested.
  [[nodiscard]] std::uint64_t changes() const { return changes_; }
  [[nodiscard]] bool plan_is_requested() const { return plan_is_requested_; }
  void plan_made() { plan_is_requested_ = false; }

  void begin_step(TimePoint now) { now_ = now; }
  [[nodiscard]] std::vector<Command> end_step() { return std::exchange(commands_, {}); }

 private:
  Options options_;
  TimePoint now_;
  std::vector<Command> commands_;
  CommandId last_id_ = options_.last_command;
  bool plan_is_requested_ = false;
  std::uint64_t changes_ = 0;
};

}  // namespace sluice::core
