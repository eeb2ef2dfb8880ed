#include "transfer/net/blocking_io.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace sluice::transfer {
namespace {

constexpr Duration kLongestSpin = std::chrono::microseconds{200};
constexpr unsigned kMostSkippedSpins = 256;

struct TaskEnd {
  bool has_come = false;
  std::optional<Error> error;
};

std::shared_ptr<const TaskEnd> start(const Executor& executor, Async<> task) {
  auto end = std::make_shared<TaskEnd>();
  spawn(executor, std::move(task),
        [end](const std::optional<Error>& error) { *end = {true, error}; });
  return end;
}

Async<> dial_into(const Network& network, Endpoint peer,
                  std::shared_ptr<std::shared_ptr<Connection>> result) {
  *result = co_await network.dial(std::move(peer));
}

}  // namespace

BlockingIo::BlockingIo(Service service, const Security& security)
    : network_(service, security, {}) {}

// A lookup of a name cannot be interrupted, so a dial that is given up is left to end by itself.
std::shared_ptr<Connection> BlockingIo::dial(const Endpoint& peer, const Deadline& deadline) {
  const auto result = std::make_shared<std::shared_ptr<Connection>>();
  const auto end = start(context_.get_executor(), dial_into(network_, peer, result));
  if (!run_until([&] { return end->has_come; }, deadline.at())) throw deadline.error();
  if (end->error) throw Error(*end->error);
  return *result;
}

void BlockingIo::run(Connection& connection, Async<> task, const Deadline& deadline) {
  const auto end = start(context_.get_executor(), std::move(task));
  const auto has_ended = [&] { return end->has_come; };
  spin_until(has_ended);
  if (!run_until(has_ended, deadline.at())) {
    connection.close(deadline.error());
    run_until(has_ended, TimePoint::max());
  }
  if (end->error) throw Error(*end->error);
}

// Waking a processor that has gone idle can take longer than a nearby peer takes to answer. Each
// spin that fails doubles the number of tasks that go without, so a slow peer costs little.
void BlockingIo::spin_until(const std::function<bool()>& is_done) {
  if (spins_to_skip_ > 0) {
    --spins_to_skip_;
    return;
  }
  const TimePoint limit = Clock::now() + kLongestSpin;
  while (!is_done() && Clock::now() < limit) context_.poll_one();
  backoff_ = is_done() ? backoff_ / 2 : std::min((2 * backoff_) + 1, kMostSkippedSpins);
  if (!is_done()) spins_to_skip_ = backoff_ / 2;
}

bool BlockingIo::run_until(const std::function<bool()>& is_done, TimePoint limit) {
  while (!is_done()) {
    if (context_.run_one_until(limit) == 0) return false;
  }
  return true;
}

void BlockingIo::post(std::function<void()> work) {
  run_on(context_.get_executor(), std::move(work));
}

void BlockingIo::poll() { context_.poll(); }

}  // namespace sluice::transfer
