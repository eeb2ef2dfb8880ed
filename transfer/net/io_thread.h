#pragma once

#include <thread>

#include <boost/asio/io_context.hpp>

#include "base/logger.h"
#include "transfer/net/async.h"

namespace sluice::transfer {

// A thread with an event loop of its own, so that what lives on it needs no lock.
class IoThread {
 public:
  // Exceptions that escape from its work go to `log`.
  explicit IoThread(Logger log);
  // Destroys the work that is left, without running it.
  ~IoThread();

  [[nodiscard]] Executor executor() { return context_.get_executor(); }
  [[nodiscard]] bool is_current() const { return std::this_thread::get_id() == id_; }

  void request_stop() { context_.stop(); }
  void join();

 private:
  void run();

  Logger log_;
  asio::io_context context_{1};
  std::thread thread_;
  std::thread::id id_;
};

}  // namespace sluice::transfer
