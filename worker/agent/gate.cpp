#include "worker/agent/gate.h"

namespace sluice::worker {

void Gate::admit(const Admission& admission, TimePoint now) {
  admission_ = admission;
  admitted_at_ = now;
}

Admission Gate::admission(TimePoint now) const {
  Admission left = admission_;
  if (!left.within) return left;
  *left.within -= now - admitted_at_;
  return *left.within < Duration::zero() ? Admission{.open = false} : left;
}

bool Gate::try_enter(const TaskEstimate& estimate, TimePoint now) {
  const Admission left = admission(now);
  if (!left.open || (left.within && estimate.duration > *left.within)) return false;
  if (left.output_bytes) {
    if (estimate.output_bytes > *left.output_bytes) return false;
    *admission_.output_bytes -= estimate.output_bytes;
  }
  enter(estimate.output_bytes);
  return true;
}

void Gate::enter(std::uint64_t output_bytes) {
  ++running_.tasks;
  running_.output_bytes += output_bytes;
}

void Gate::leave(std::uint64_t bytes_not_produced) {
  --running_.tasks;
  running_.output_bytes -= bytes_not_produced;
}

}  // namespace sluice::worker
