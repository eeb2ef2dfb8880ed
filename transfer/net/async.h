#pragma once

// Boost 1.81's awaitable.hpp needs this first.
// clang-format off
#include <utility>
// clang-format on

#include <exception>
#include <functional>
#include <optional>

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/vocabulary.h"
#include "sluice/error.h"

// The few asynchronous tools that connections need. Each instantiates Asio's templates once, here.
namespace sluice::transfer {

namespace asio = boost::asio;

using Executor = asio::any_io_executor;
using Clock = std::chrono::steady_clock;

template <typename Result = void>
using Async = asio::awaitable<Result>;

// Starts `task`, later, and then tells `on_end` what it threw, if anything. Thread-safe.
void spawn(const Executor& executor, Async<> task,
           std::function<void(const std::optional<Error>&)> on_end = {});

void run_on(const Executor& executor, std::function<void()> work);

// Lets the thread's other work run.
Async<> yield(Executor executor);

[[nodiscard]] Error to_error(const std::exception& exception);

// Wakes one coroutine on the same thread. A notification that comes while none is waiting is kept
// for the next wait.
class Wakeup {
 public:
  explicit Wakeup(const Executor& executor) : timer_(executor) {}

  void notify();

  // Returns false at the timeout.
  Async<bool> wait(Duration timeout = kLongestDuration);

 private:
  asio::steady_timer timer_;
  bool notified_ = false;
};

}  // namespace sluice::transfer
