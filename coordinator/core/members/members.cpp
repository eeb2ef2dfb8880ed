#include "coordinator/core/members/members.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kRetiredRemembered = 100'000;
// A machine that is stopped, and not deleted, may come back under the same id.
constexpr Duration kBlockedBeyondDeadline = 60s;
constexpr Duration kBlockedWithoutDeadline = 10min;
constexpr Duration kExpectationLapsesAfter = 2min;

constexpr Duration kFirstBackoff = 50ms;
constexpr Duration kLongestBackoff = 2s;
constexpr Duration kDistrustFor = 30s;
constexpr std::uint32_t kFailuresToDistrust = 3;

}  // namespace

std::uint64_t Member::free() const {
  return memory + spill - std::min(memory + spill, usage.bytes + incoming);
}

void Member::failed_to_reach(WorkerId peer, bool costly, TimePoint now) {
  std::erase_if(backoffs,
                [&](const auto& entry) { return entry.second.retry_at + kDistrustFor < now; });
  PeerBackoff& trouble = backoffs[peer];
  trouble.retry_at =
      now + std::min(kFirstBackoff * (1 << std::min(trouble.failures, 8U)), kLongestBackoff);
  ++trouble.failures;
  const bool distrusted = costly || trouble.failures >= kFailuresToDistrust;
  trouble.distrusted_until = distrusted ? now + kDistrustFor : trouble.retry_at;
}

bool Member::trusts(WorkerId peer, TimePoint now) const {
  const auto it = backoffs.find(peer);
  return it == backoffs.end() || it->second.distrusted_until <= now;
}

std::optional<std::string> Members::admit(const WorkerJoined& worker, TimePoint now) {
  if (members_.contains(worker.worker)) return {};
  if (retired_.contains(worker.worker)) return "this process has already left the fleet";
  if (names_.contains(worker.name)) {
    return fmt::format("a live worker is already named '{}'", worker.name);
  }
  if (!worker.returning && is_blocked(worker.machine, now)) {
    return fmt::format("machine '{}' has had its termination notice", worker.machine);
  }
  members_[worker.worker] = {.id = worker.worker,
                             .name = worker.name,
                             .machine = worker.machine,
                             .memory = worker.memory,
                             .spill = worker.spill,
                             .disk_rate = worker.disk_rate,
                             .grace = worker.grace,
                             .honours_reservations = worker.honours_reservations,
                             .parking = worker.parking,
                             .joined_at = now};
  Member* const member = index_[worker.worker] = &members_[worker.worker];
  roster_.insert(std::ranges::lower_bound(roster_, member->id, {}, &Member::id), member);
  names_.insert(worker.name);
  if (!worker.machine.empty()) machines_[worker.machine].insert(worker.worker);
  if (!worker.parking && !worker.returning) ++joins_;
  return {};
}

void Members::remove(WorkerId worker) {
  const Member& member = at(worker);
  names_.erase(member.name);
  if (const auto it = machines_.find(member.machine); it != machines_.end()) {
    it->second.erase(worker);
    if (it->second.empty()) machines_.erase(it);
  }
  roster_.erase(std::ranges::lower_bound(roster_, worker, {}, &Member::id));
  index_.erase(worker);
  members_.erase(worker);

  retired_.insert(worker);
  retired_in_order_.push_back(worker);
  if (retired_in_order_.size() > kRetiredRemembered) {
    retired_.erase(retired_in_order_.front());
    retired_in_order_.pop_front();
  }
}

Member* Members::find(WorkerId worker) {
  const auto it = index_.find(worker);
  return it == index_.end() ? nullptr : it->second;
}

std::vector<WorkerId> Members::on_same_machine(const Member& member) const {
  const auto it = machines_.find(member.machine);
  if (it == machines_.end()) return {member.id};
  return {it->second.begin(), it->second.end()};
}

void Members::block_machine(const std::string& machine, std::optional<Duration> time_left,
                            TimePoint now) {
  if (machine.empty()) return;
  std::erase_if(blocked_until_, [&](const auto& entry) { return entry.second <= now; });
  blocked_until_[machine] =
      now + (time_left ? *time_left + kBlockedBeyondDeadline : kBlockedWithoutDeadline);
}

bool Members::is_blocked(const std::string& machine, TimePoint now) const {
  const auto it = blocked_until_.find(machine);
  return it != blocked_until_.end() && now < it->second;
}

void Members::expect(const Expected& expected, TimePoint now) {
  joins_expected_ = joins_ + expected.count;
  joins_due_ = now + expected.in;
}

bool Members::expect_launches(std::uint32_t count, TimePoint due) {
  launches_due_ = due;
  return std::exchange(launches_, count) != count;
}

std::uint32_t Members::announced(TimePoint now) const {
  if (joins_ >= joins_expected_ || now > joins_due_ + kExpectationLapsesAfter) return 0;
  return static_cast<std::uint32_t>(joins_expected_ - joins_);
}

std::optional<TimePoint> Members::replacement_due(TimePoint now) const {
  if (expected(now) == 0) return {};
  return announced(now) == 0 ? launches_due_ : std::min(joins_due_, launches_due_);
}

std::optional<WorkerId> Members::place(std::uint64_t size, std::optional<WorkerId> only) const {
  const auto load = [](const Member& member) {
    return member.usage.bytes + std::max(member.reserved, member.incoming);
  };
  const auto fits = [&](const Member& member) {
    return !member.leaving && !member.parking && size <= member.memory &&
           load(member) <= member.memory - size;
  };
  if (only) {
    const auto it = members_.find(*only);
    return it != members_.end() && fits(it->second) ? only : std::nullopt;
  }

  const auto preference = [&](const Member& member) {
    const double share =
        static_cast<double>(load(member) + size) / (static_cast<double>(member.memory) + 1);
    return std::pair{member.at_risk, share};
  };
  const Member* best = nullptr;
  for (const auto& [id, member] : members_) {
    if (fits(member) && (best == nullptr || preference(member) < preference(*best))) best = &member;
  }
  if (best == nullptr) return {};
  return best->id;
}

}  // namespace sluice::core
