#include "transfer/net/async.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/out_of_memory.h"
#include "transfer/net/io_thread.h"

namespace sluice::transfer {

void spawn(const Executor& executor, Async<> task,
           std::function<void(const std::optional<Error>&)> on_end) {
  auto report = [on_end = std::move(on_end)](const std::exception_ptr& thrown) {
    std::optional<Error> error;
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const std::exception& exception) {
      error = to_error(exception);
    }
    if (on_end) on_end(error);
  };
  // On the executor's own thread, co_spawn would run the task inside this call.
  asio::post(executor, [executor, task = std::move(task), report = std::move(report)]() mutable {
    asio::co_spawn(executor, std::move(task), std::move(report));
  });
}

void run_on(const Executor& executor, std::function<void()> work) {
  asio::post(executor, std::move(work));
}

Async<> yield(Executor executor) { co_await asio::post(executor, asio::use_awaitable); }

Error to_error(const std::exception& exception) {
  if (const auto* ours = dynamic_cast<const Error*>(&exception)) return *ours;
  const char* const shortage = shortage_of(exception);
  return {Errc::io, shortage != nullptr ? shortage : exception.what()};
}

void Wakeup::notify() {
  if (!std::exchange(notified_, true)) timer_.cancel();
}

Async<bool> Wakeup::wait(Duration timeout) {
  if (!notified_) {
    timer_.expires_after(timeout);
    boost::system::error_code cancelled;
    co_await timer_.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
  }
  co_return std::exchange(notified_, false);
}

IoThread::IoThread(Logger log)
    : log_(std::move(log)), thread_([this] { run(); }), id_(thread_.get_id()) {}

IoThread::~IoThread() {
  request_stop();
  join();
}

void IoThread::join() {
  if (thread_.joinable()) thread_.join();
}

void IoThread::run() {
  const auto keep_running = asio::make_work_guard(context_);
  while (!context_.stopped()) {
    try {
      context_.run();
    } catch (const std::exception& exception) {
      // Ending the thread, or the process, would lose the data that it can still save.
      log_(LogLevel::error, "internal error: {}", to_error(exception).what());
    }
  }
}

}  // namespace sluice::transfer
