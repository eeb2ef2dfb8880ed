#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tests/simulation/environment.h"

namespace sluice::simulation {

// A process on a machine. It can be paused, as by SIGSTOP or swapping, and it can end.
class Process {
 public:
  Process(Environment& environment, std::string machine)
      : environment_(environment), machine_(std::move(machine)) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  [[nodiscard]] const std::string& machine() const { return machine_; }
  [[nodiscard]] bool is_alive() const { return alive_; }
  [[nodiscard]] bool is_running() const { return alive_ && !paused_; }

  // Runs the action at once, or when the pause is over, or never if the process has ended.
  void run(Action action) {
    if (is_running()) return action();
    if (alive_) deferred_.push_back(std::move(action));
  }

  void after(Duration delay, Action action) {
    environment_.clock.after(
        delay, [this, action = std::move(action)]() mutable { run(std::move(action)); });
  }

  void pause(Duration length) {
    if (std::exchange(paused_, true)) return;
    environment_.clock.after(length, [this] {
      paused_ = false;
      for (Action& action : std::exchange(deferred_, {})) run(std::move(action));
    });
  }

 protected:
  ~Process() = default;
  void end() { alive_ = false; }

 private:
  Environment& environment_;
  std::string machine_;
  bool alive_ = true;
  bool paused_ = false;
  std::vector<Action> deferred_;
};

}  // namespace sluice::simulation
