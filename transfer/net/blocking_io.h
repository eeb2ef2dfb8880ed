#pragma once

#include <functional>
#include <memory>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>

#include "transfer/net/deadline.h"
#include "transfer/net/network.h"

namespace sluice::transfer {

// Runs connections on the calling thread, which saves two thread switches in each exchange. Its
// connections must be destroyed before it. Only `post` is thread-safe.
class BlockingIo {
 public:
  BlockingIo(Service service, const Security& security);

  // Throws Error, within a bounded time.
  [[nodiscard]] std::shared_ptr<Connection> dial(const Endpoint& peer, const Deadline& deadline);

  // Runs a task that waits for nothing but `connection`, and throws the Error that it throws. At
  // the deadline, the connection is closed. The task has ended when this returns.
  void run(Connection& connection, Async<> task, const Deadline& deadline);

  // Returns false if `is_done` is still false at `limit`.
  bool run_until(const std::function<bool()>& is_done, TimePoint limit);

  // The work runs during one of the other calls.
  void post(std::function<void()> work);
  // Runs the work that is ready, without waiting.
  void poll();

 private:
  void spin_until(const std::function<bool()>& is_done);

  Network network_;
  asio::io_context context_{1};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running_{context_.get_executor()};
  unsigned backoff_ = 0;
  unsigned spins_to_skip_ = 0;
};

}  // namespace sluice::transfer
