#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "sluice/types.h"

namespace sluice {

// Runs a function after `first_pause`, and again after each pause that the function returns. The
// destructor asks it to stop, and waits.
class PeriodicThread {
 public:
  using Function = std::function<Duration(const std::stop_token&)>;

  PeriodicThread(Duration first_pause, Function function)
      : thread_([this, first_pause, run = std::move(function)](const std::stop_token& stop) {
          for (Duration pause = first_pause; wait(pause, stop);) pause = run(stop);
        }) {}

  // Ends the present pause, or the next one if the function is running.
  void wake() {
    const std::scoped_lock lock(mutex_);
    is_woken_ = true;
    woken_.notify_one();
  }

 private:
  bool wait(Duration pause, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    woken_.wait_for(lock, stop, pause, [this] { return std::exchange(is_woken_, false); });
    return !stop.stop_requested();
  }

  std::mutex mutex_;
  std::condition_variable_any woken_;
  bool is_woken_ = false;
  std::jthread thread_;
};

}  // namespace sluice
