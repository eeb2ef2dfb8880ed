#pragma once

#include <cstdint>

#include "base/vocabulary.h"
#include "sluice/worker.h"

namespace sluice::worker {

// Lets tasks start as the coordinator's Admission says, and counts those that are running.
class Gate {
 public:
  struct Running {
    std::uint32_t tasks = 0;
    // What the tasks are still expected to store.
    std::uint64_t output_bytes = 0;
  };

  // Replaces the previous admission. Its time and its bytes count from `now`.
  void admit(const Admission& admission, TimePoint now);
  // What is left of the admission's time and bytes.
  [[nodiscard]] Admission admission(TimePoint now) const;

  // If it returns true, `leave` must follow.
  [[nodiscard]] bool try_enter(const TaskEstimate& estimate, TimePoint now);
  // Like `try_enter`, whatever the admission.
  void enter(std::uint64_t output_bytes);
  // A task has stored some of the bytes that were expected of it.
  void produced(std::uint64_t bytes) { running_.output_bytes -= bytes; }
  void leave(std::uint64_t bytes_not_produced);

  [[nodiscard]] Running running() const { return running_; }

 private:
  // Its `output_bytes` is what is left for tasks that have not entered yet.
  Admission admission_;
  TimePoint admitted_at_;
  Running running_;
};

}  // namespace sluice::worker
