#include "coordinator/core/members/leases.h"

#include <algorithm>

namespace sluice::core {

void Leases::renew(WorkerId worker, TimePoint now) {
  listen_until(now);
  const auto [it, is_new] = by_worker_.try_emplace(worker);
  if (is_new) it->second = leases_.insert(leases_.end(), {worker});
  it->second->ends_at = listened_ + length_;
  leases_.splice(leases_.end(), leases_, it->second);
}

void Leases::end(WorkerId worker) {
  if (const auto entry = by_worker_.extract(worker)) leases_.erase(entry.mapped());
}

std::vector<WorkerId> Leases::take_expired(TimePoint now) {
  listen_until(now);
  std::vector<WorkerId> expired;
  while (!leases_.empty() && leases_.front().ends_at <= listened_) {
    expired.push_back(leases_.front().worker);
    end(expired.back());
  }
  return expired;
}

std::optional<TimePoint> Leases::wake_at() const {
  if (leases_.empty()) return {};
  return listened_until_ + std::min(check_every(), leases_.front().ends_at - listened_);
}

// A host that is awake calls at every check. Of a much longer gap, it has heard nothing.
void Leases::listen_until(TimePoint now) {
  listened_ += std::min(now - listened_until_, 2 * check_every());
  listened_until_ = now;
}

}  // namespace sluice::core
