#include "worker/agent/gate.h"

namespace sluice::worker {

void Gate::admit(const Admission& admission, TimePoint now) {
  const std::lock_guard lock(mutex_);
  admission_ = admission;
  admitted_at_ = now;
}

void Gate::shut() {
  const std::lock_guard lock(mutex_);
  shut_ = true;
}

bool Gate::try_enter(const TaskEstimate& estimate, TimePoint now) {
  const std::lock_guard lock(mutex_);
  if (shut_ || !admission_.open) return false;
  if (admission_.within && estimate.duration > *admission_.within - (now - admitted_at_)) {
    return false;
  }
  if (admission_.output_bytes) {
    if (estimate.output_bytes > *admission_.output_bytes) return false;
    *admission_.output_bytes -= estimate.output_bytes;
  }
  ++running_.tasks;
  running_.output_bytes += estimate.output_bytes;
  return true;
}

void Gate::produced(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  running_.output_bytes -= bytes;
}

void Gate::leave(std::uint64_t bytes_not_produced) {
  const std::lock_guard lock(mutex_);
  --running_.tasks;
  running_.output_bytes -= bytes_not_produced;
}

Gate::Running Gate::running() const {
  const std::lock_guard lock(mutex_);
  return running_;
}

}  // namespace sluice::worker
