#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "base/batch_thread.h"
#include "base/logger.h"
#include "sluice/worker.h"

namespace sluice::worker {

// Runs the application's `on_notice` and `on_withdrawn` in order, on a thread of their own. The
// destructor waits for the one that is running, and drops the rest.
class NoticeCallbacks {
 public:
  explicit NoticeCallbacks(const WorkerOptions& options)
      : on_notice_(options.on_notice), on_withdrawn_(options.on_withdrawn), log_(options.log) {}
  ~NoticeCallbacks() { is_closing_ = true; }

  void notice(WorkerNotice notice, Task task) {
    if (on_notice_) thread_.add({std::move(notice), std::move(task)});
  }

  void withdrawn() {
    if (on_withdrawn_) thread_.add({});
  }

 private:
  // Without a task, it is a withdrawal.
  struct Call {
    WorkerNotice notice;
    std::optional<Task> task;
  };

  void run(Call& call) const {
    const char* const name = call.task ? "on_notice" : "on_withdrawn";
    try {
      call.task ? on_notice_(call.notice, std::move(*call.task)) : on_withdrawn_();
    } catch (const std::exception& error) {
      log_(LogLevel::error, "{} has failed: {}", name, error.what());
    } catch (...) {
      log_(LogLevel::error, "{} has thrown something that is no std::exception", name);
    }
  }

  std::function<void(const WorkerNotice&, Task)> on_notice_;
  std::function<void()> on_withdrawn_;
  Logger log_;
  std::atomic<bool> is_closing_ = false;
  BatchThread<Call> thread_{[this](std::vector<Call>& calls) {
    for (Call& call : calls) {
      if (!is_closing_) run(call);
    }
  }};
};

}  // namespace sluice::worker
