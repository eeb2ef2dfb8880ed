#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

#include "transfer/net/io_thread.h"

namespace sluice::transfer {

// The engine's threads. Each connection lives on one, so that copies, checksums and TLS spread over
// the cores. Thread-safe.
class IoThreadPool {
 public:
  explicit IoThreadPool(const Logger& log) {
    const unsigned count = std::clamp(std::thread::hardware_concurrency(), 2U, 8U);
    for (unsigned i = 0; i < count; ++i) threads_.emplace_back(log);
  }

  ~IoThreadPool() { stop(); }

  [[nodiscard]] std::size_t size() const { return threads_.size(); }
  // The number of connections that carry chunks to one peer. Clouds cap each flow well below the
  // link's rate, and machines with more cores have faster links.
  [[nodiscard]] std::size_t streams_per_path() const { return 2 * size(); }
  [[nodiscard]] Executor at(std::size_t index) { return threads_[index % size()].executor(); }
  [[nodiscard]] std::size_t pick() { return next_++ % size(); }

  // Discards the work once the pool has stopped, because its threads may be partly destroyed.
  void post(std::size_t index, std::function<void()> work) {
    if (!stopped_) run_on(at(index), std::move(work));
  }

  void stop() {
    stopped_ = true;
    for (IoThread& thread : threads_) thread.request_stop();
    for (IoThread& thread : threads_) thread.join();
  }

 private:
  std::atomic<bool> stopped_ = false;
  std::atomic<std::size_t> next_ = 0;
  std::deque<IoThread> threads_;
};

}  // namespace sluice::transfer
