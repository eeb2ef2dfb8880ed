#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <boost/unordered/unordered_flat_map.hpp>

#include "coordinator/core/events.h"
#include "coordinator/core/measure/link.h"

namespace sluice::core {

// Failures on the way to one peer.
struct PeerBackoff {
  std::uint32_t failures = 0;
  // Nothing is sent there before this time,
  TimePoint retry_at;
  // and no plan counts on it before this one.
  TimePoint distrusted_until;
};

struct Member {
  WorkerId id = 0;
  std::string name;
  std::string machine;
  std::uint64_t memory = 0;
  std::uint64_t spill = 0;
  std::uint64_t disk_rate = 0;
  std::optional<Duration> grace;
  bool honours_reservations = true;
  bool parking = false;
  bool at_risk = false;
  bool leaving = false;
  TimePoint joined_at;
  Usage usage;
  std::uint64_t incoming = 0;
  // As the host was last told, the incoming bytes included.
  std::uint64_t reserved = 0;
  // Room that the current plan has promised to nobody.
  std::uint64_t spare = 0;
  // Why it cannot see notices, or empty.
  std::string blind;
  Link link;
  std::map<WorkerId, PeerBackoff> backoffs;

  // The limit and the spill disk, less what is held and in flight.
  [[nodiscard]] std::uint64_t free() const;
  [[nodiscard]] std::uint64_t free_memory() const { return free() - std::min(free(), spill); }
  // Notes a failure on the way to `peer`. A costly one makes the path suspect at once.
  void failed_to_reach(WorkerId peer, bool costly, TimePoint now);
  [[nodiscard]] bool trusts(WorkerId peer, TimePoint now) const;
};

// Who is a member, who may become one, and who is on the way.
class Members {
 public:
  // Returns why the worker may not join, or nothing if it is a member now.
  [[nodiscard]] std::optional<std::string> admit(const WorkerJoined& worker, TimePoint now);
  // That incarnation never comes back.
  void remove(WorkerId worker);

  [[nodiscard]] Member* find(WorkerId worker);
  [[nodiscard]] Member& at(WorkerId worker) { return *index_.at(worker); }
  [[nodiscard]] const Member& at(WorkerId worker) const { return *index_.at(worker); }
  [[nodiscard]] std::map<WorkerId, Member>& members() { return members_; }
  [[nodiscard]] const std::map<WorkerId, Member>& members() const { return members_; }
  // The same, in the same order. A plan walks this several times faster than a tree.
  [[nodiscard]] const std::vector<Member*>& roster() { return roster_; }
  [[nodiscard]] std::span<const Member* const> roster() const { return roster_; }
  // The members on the same machine, itself included.
  [[nodiscard]] std::vector<WorkerId> on_same_machine(const Member& member) const;

  // Refuses new workers on a machine that is about to be taken away.
  void block_machine(const std::string& machine, std::optional<Duration> time_left, TimePoint now);
  void unblock_machine(const std::string& machine) { blocked_until_.erase(machine); }
  [[nodiscard]] bool is_blocked(const std::string& machine, TimePoint now) const;

  void expect(const Expected& expected, TimePoint now);
  // The ledger's own launches. Returns whether their number has changed.
  bool expect_launches(std::uint32_t count, TimePoint due);
  // Those that something else is launching.
  [[nodiscard]] std::uint32_t announced(TimePoint now) const;
  [[nodiscard]] std::uint32_t expected(TimePoint now) const { return announced(now) + launches_; }
  // When the expected workers are due, which may be past. Empty if none is expected.
  [[nodiscard]] std::optional<TimePoint> replacement_due(TimePoint now) const;

  [[nodiscard]] std::optional<WorkerId> place(std::uint64_t size,
                                              std::optional<WorkerId> only) const;

 private:
  std::map<WorkerId, Member> members_;
  std::vector<Member*> roster_;
  boost::unordered_flat_map<WorkerId, Member*> index_;
  std::unordered_set<std::string> names_;
  std::unordered_map<std::string, std::set<WorkerId>> machines_;
  std::unordered_map<std::string, TimePoint> blocked_until_;
  std::unordered_set<WorkerId> retired_;
  std::deque<WorkerId> retired_in_order_;
  std::uint64_t joins_ = 0;
  std::uint64_t joins_expected_ = 0;
  TimePoint joins_due_;
  std::uint32_t launches_ = 0;
  TimePoint launches_due_ = TimePoint::max();
};

}  // namespace sluice::core
