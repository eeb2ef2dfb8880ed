#include "coordinator/core/members/members.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kRetiredRemembered = 100'000;
// A machine that is stopped, and not deleted, may come back under the same id.
constexpr Duration kCondemnedBeyondDeadline = 60s;
constexpr Duration kCondemnedWithoutDeadline = 10min;
constexpr Duration kExpectationLapsesAfter = 2min;

constexpr Duration kFirstRest = 50ms;
constexpr Duration kLongestRest = 2s;
constexpr Duration kSuspectFor = 30s;
constexpr std::uint32_t kFailuresToSuspect = 3;

}  // namespace

std::uint64_t Member::free() const {
  return memory + spill - std::min(memory + spill, usage.bytes + incoming);
}

void Member::failed_to_reach(WorkerId peer, bool costly, TimePoint now) {
  std::erase_if(troubles,
                [&](const auto& entry) { return entry.second.rests_until + kSuspectFor < now; });
  Trouble& trouble = troubles[peer];
  trouble.rests_until =
      now + std::min(kFirstRest * (1 << std::min(trouble.failures, 8U)), kLongestRest);
  ++trouble.failures;
  const bool suspect = costly || trouble.failures >= kFailuresToSuspect;
  trouble.suspect_until = suspect ? now + kSuspectFor : trouble.rests_until;
}

bool Member::trusts(WorkerId peer, TimePoint now) const {
  const auto it = troubles.find(peer);
  return it == troubles.end() || it->second.suspect_until <= now;
}

std::optional<std::string> Fleet::admit(const WorkerJoined& worker, TimePoint now) {
  if (members_.contains(worker.worker)) return {};
  if (retired_.contains(worker.worker)) return "this process has already left the fleet";
  if (names_.contains(worker.name)) {
    return fmt::format("a live worker is already named '{}'", worker.name);
  }
  if (!worker.returning && condemned(worker.machine, now)) {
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

void Fleet::remove(WorkerId worker) {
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

Member* Fleet::find(WorkerId worker) {
  const auto it = index_.find(worker);
  return it == index_.end() ? nullptr : it->second;
}

std::vector<WorkerId> Fleet::housemates(const Member& member) const {
  const auto it = machines_.find(member.machine);
  if (it == machines_.end()) return {member.id};
  return {it->second.begin(), it->second.end()};
}

void Fleet::condemn(const std::string& machine, std::optional<Duration> time_left, TimePoint now) {
  if (machine.empty()) return;
  std::erase_if(condemned_until_, [&](const auto& entry) { return entry.second <= now; });
  condemned_until_[machine] =
      now + (time_left ? *time_left + kCondemnedBeyondDeadline : kCondemnedWithoutDeadline);
}

bool Fleet::condemned(const std::string& machine, TimePoint now) const {
  const auto it = condemned_until_.find(machine);
  return it != condemned_until_.end() && now < it->second;
}

void Fleet::expect(const Expected& expected, TimePoint now) {
  joins_expected_ = joins_ + expected.count;
  joins_due_ = now + expected.in;
}

bool Fleet::expect_launches(std::uint32_t count, TimePoint due) {
  launches_due_ = due;
  return std::exchange(launches_, count) != count;
}

std::uint32_t Fleet::announced(TimePoint now) const {
  if (joins_ >= joins_expected_ || now > joins_due_ + kExpectationLapsesAfter) return 0;
  return static_cast<std::uint32_t>(joins_expected_ - joins_);
}

std::optional<TimePoint> Fleet::replacement_due(TimePoint now) const {
  if (expected(now) == 0) return {};
  return announced(now) == 0 ? launches_due_ : std::min(joins_due_, launches_due_);
}

std::optional<WorkerId> Fleet::place(std::uint64_t size, std::optional<WorkerId> only) const {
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
