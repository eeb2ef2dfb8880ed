#include "coordinator/core/members/leases.h"

#include <algorithm>
#include <utility>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// Workers report once a second.
constexpr Duration kIsolatedAfter = 1500ms;
// Without leases nothing asks for checks, but a ledger with a provider wakes every second.
constexpr Duration kLongestGapWithoutLeases = 2s;

}  // namespace

// A long gap between checks means that the host itself was paused, so it does not count.
Duration Leases::advance(TimePoint now) {
  const TimePoint before = std::exchange(now_, now);
  const Duration longest_gap = leases_.empty() ? kLongestGapWithoutLeases : 2 * check_every();
  const TimePoint awake_until = std::min(now, before + longest_gap);
  Duration counted = awake_until - before;
  if (!leases_.empty() || has_ended_in_silence_) {
    const TimePoint from = std::max(before, last_renewal_at_ + kIsolatedAfter);
    const TimePoint until = std::min(awake_until, last_renewal_at_ + longest_isolation_);
    counted -= std::max(until - from, Duration{});
  }
  counted_ += counted;
  return now - before - counted;
}

void Leases::renew(WorkerId worker) {
  const auto [it, is_new] = by_worker_.try_emplace(worker);
  if (is_new) it->second = leases_.emplace(leases_.end());
  *it->second = {worker, now_, counted_};
  leases_.splice(leases_.end(), leases_, it->second);
  last_renewal_at_ = now_;
  has_ended_in_silence_ = false;
}

void Leases::end(WorkerId worker) {
  has_ended_in_silence_ |= now_ - last_renewal_at_ >= kIsolatedAfter || expired() == worker;
  if (const auto entry = by_worker_.extract(worker)) leases_.erase(entry.mapped());
}

std::optional<WorkerId> Leases::expired() const {
  if (leases_.empty() || counted_ - leases_.front().counted < length_) return {};
  return leases_.front().worker;
}

Duration Leases::silence_of(WorkerId worker) const {
  const auto it = by_worker_.find(worker);
  return it == by_worker_.end() ? Duration{} : now_ - it->second->renewed_at;
}

std::optional<TimePoint> Leases::wake_at() const {
  if (leases_.empty()) return {};
  const Duration left = leases_.front().counted + length_ - counted_;
  const bool isolated = now_ - last_renewal_at_ >= kIsolatedAfter;
  return now_ + (isolated && left > Duration{} ? check_every() : std::min(check_every(), left));
}

}  // namespace sluice::core
