#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace sluice {

// A thread that takes all the items that have gathered while it was busy as one batch. The
// destructor lets it finish them.
template <typename Item>
class BatchThread {
 public:
  explicit BatchThread(std::function<void(std::vector<Item>&)> handle)
      : handle_(std::move(handle)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

  void add(Item item) {
    const std::scoped_lock lock(mutex_);
    items_.push_back(std::move(item));
    added_.notify_one();
  }

 private:
  void run(const std::stop_token& stop) {
    for (;;) {
      std::unique_lock lock(mutex_);
      if (!added_.wait(lock, stop, [this] { return !items_.empty(); })) return;
      std::vector<Item> batch = std::exchange(items_, {});
      lock.unlock();
      handle_(batch);
    }
  }

  std::function<void(std::vector<Item>&)> handle_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::vector<Item> items_;
  std::jthread thread_;
};

}  // namespace sluice
