#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>

#include "base/vocabulary.h"
#include "sluice/error.h"
#include "worker/store/bucket/http.h"

namespace sluice::bucket {

// Called on any thread. They must not block.
struct Observer {
  // Called once, with the first error if there was any.
  std::function<void(std::optional<Error>)> on_end;
  // Called a few times a second while bytes move or a request is being retried.
  std::function<void()> on_busy;
};

class RequestPool;

// Requests that succeed or fail as one. The first error stops the others. The operation ends when
// the last reference to it goes.
class Operation : public std::enable_shared_from_this<Operation> {
 public:
  Operation(RequestPool& pool, CommandId id, Observer observer);
  ~Operation();
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  // Runs `job` on a thread of the pool, after the jobs that have been added before it.
  void add(std::function<void(const Control&)> job);
  void fail(const Error& error);

 private:
  friend class RequestPool;

  void note_progress();

  RequestPool& pool_;
  Observer observer_;
  std::stop_source stop_;
  std::list<std::pair<CommandId, std::stop_source>>::iterator registration_;
  std::mutex mutex_;
  std::optional<Error> error_;
  std::atomic<TimePoint> busy_at_{std::chrono::steady_clock::now()};
};

// The threads on which requests block, each with a connection. Thread-safe.
class RequestPool {
 public:
  RequestPool();
  // Aborts every operation, and waits for their ends.
  ~RequestPool();

  // `id` is that of the coordinator's command, or 0.
  [[nodiscard]] std::shared_ptr<Operation> begin(CommandId id, Observer observer) {
    return std::make_shared<Operation>(*this, id, std::move(observer));
  }
  // Runs the operation that `fill` gives its jobs to, and throws its error.
  void run(const std::stop_token& stop, const std::function<void(Operation&)>& fill);
  // Ends the operations with this id, with Errc::cancelled.
  void abort(CommandId id);

 private:
  friend class Operation;
  struct Threads;

  std::mutex mutex_;
  std::list<std::pair<CommandId, std::stop_source>> open_;
  bool is_closing_ = false;
  std::unique_ptr<Threads> threads_;
};

}  // namespace sluice::bucket
