#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "python/binding/binding.h"
#include "sluice/worker.h"

namespace sluice::python {

// A Task that Python's threads may share. Every member needs the GIL, and releases it to wait.
class SharedTask {
 public:
  explicit SharedTask(Task task);
  ~SharedTask() { end(); }
  SharedTask(SharedTask&&) = default;

  void put(nb::handle key, nb::handle data, std::optional<Duration> recompute);
  // The task's worker must use a CountingAllocator.
  void write(nb::handle key, std::size_t size, nb::handle fill, std::optional<Duration> recompute);

  [[nodiscard]] bool stop_requested() const { return stop_.stop_requested(); }
  [[nodiscard]] bool wait_for_stop(Duration timeout) const;

  // A call that is under way keeps the task until it returns.
  void end();

 private:
  struct Guarded {
    explicit Guarded(Task&& admitted) : task(std::move(admitted)) {}

    Task task;
    // It is recursive, because `fill` may store another result.
    std::recursive_mutex mutex;
  };

  template <typename Call>
  void with(Call call);

  std::stop_token stop_;
  std::shared_ptr<Guarded> guarded_;
};

}  // namespace sluice::python
