#pragma once

#include <deque>
#include <functional>
#include <utility>

#include "coordinator/server/events.h"

namespace sluice::server {

// Where an answer goes.
struct Caller {
  ConnectionId connection = 0;
  control::RequestId request = 0;
};

// What every part of the server needs during a step: the time, the outputs, and the core.
class Context {
 public:
  using Execute = std::function<void(core::Command)>;

  Context(core::Options options, Execute execute, TimePoint now)
      : core_(std::move(options)), execute_(std::move(execute)), now_(now) {}

  [[nodiscard]] TimePoint now() const { return now_; }
  [[nodiscard]] const core::Core& core() const { return core_; }
  [[nodiscard]] std::optional<TimePoint> core_wake_at() const { return core_wake_at_; }

  void emit(Output output) { outputs_.push_back(std::move(output)); }
  void answer(Caller caller, control::Message message) {
    emit(output::Transmit{caller.connection, {caller.request, std::move(message)}});
  }

  void fail(Caller caller, const Error& error) {
    answer(caller, control::Failure{error.code(), error.what(), error.is_lost()});
  }

  void close(ConnectionId connection, std::string offence = {}) {
    emit(output::Close{connection, std::move(offence)});
    closed.push_back(connection);
  }
  // Only queues the event, so it is safe while a command is being carried out.
  void post(core::Event event) { events_.push_back(std::move(event)); }
  // Steps the core until no event is left. Never call it while a command is being carried out.
  void run_core() {
    for (; !events_.empty(); events_.pop_front()) {
      core::Step step = core_.step(events_.front(), now_);
      core_wake_at_ = step.wake_at;
      for (core::Command& command : step.commands) execute_(std::move(command));
    }
  }

  void begin_step(TimePoint now) { now_ = now; }
  [[nodiscard]] std::vector<Output> end_step() { return std::exchange(outputs_, {}); }

  // The connections that have been closed, and whose open requests are yet to be given up.
  std::deque<ConnectionId> closed;

 private:
  core::Core core_;
  Execute execute_;
  TimePoint now_;
  std::optional<TimePoint> core_wake_at_;
  std::deque<core::Event> events_;
  std::vector<Output> outputs_;
};

}  // namespace sluice::server
