// Invariant: no spare copy is on its primary's machine, or beyond its receiver's free room.
//
// The most valuable copies are placed first, each on a receiver of least risk. A receiver whose
// link is busy, or has a minute of copying ahead of it, comes after all others, so that one slow
// parking disk does not delay the protection of a whole fleet.
//
// Receivers of the same risk form a ring, and a sender takes the least loaded of the few that
// follow it there. Its copies thus stay on few workers, which keeps the number of copy sets small.

#include "coordinator/core/protect/receivers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string_view>

#include "coordinator/core/drain/problem.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr double kLongestBacklogSeconds = 60;
// Copying waits for a run of writes to end, but not for longer than this.
constexpr Duration kLongestWaitForWrites = 5s;
constexpr Duration kQuietAfterWrite = 100ms;
constexpr std::size_t kCandidatesCompared = 4;
// These bound the cost of one plan.
constexpr std::size_t kClaimantsConsidered = 4;
constexpr std::size_t kReceiversConsidered = 64;

// A worker that honours reservations has spare copies dropped before each write. Any other makes
// its results unannounced, and must not spill before the core hears of them.
constexpr double kFillIfGuarded = 15.0 / 16;
constexpr double kFillIfUnguarded = 0.7;
constexpr double kCeilingIfUnguarded = 0.8;

struct Receiver {
  const Member* member = nullptr;
  std::uint64_t load = 0;
  // What its link can take within the longest backlog.
  double link_bytes = 0;
  bool is_busy = false;

  [[nodiscard]] double share() const {
    return static_cast<double>(load) / (static_cast<double>(member->memory) + 1);
  }
  [[nodiscard]] std::uint64_t limit_for(const WantedCopies& wanted) const {
    const SpareLimits limits = spare_limits(*member);
    return wanted.keeps_two ? limits.ceiling : limits.fill;
  }
};

class Placer {
 public:
  explicit Placer(const View& view) : view_(view) {
    const TimePoint now = view.context.now();
    const double assumed_rate = rate_to_assume(view.links);
    const bool hold_needs_sample = std::ranges::any_of(view.drains.all(), [&](const auto& entry) {
      const auto& [worker, drain] = entry;
      return drain.phase == Phase::holding && drain.unsafe_since &&
             !is_measured(drain, view.links.at(worker));
    });
    for (const Member* member : view.members.all()) {
      if (!member->stays() || coming_load(*member) > spare_limits(*member).ceiling) continue;
      const double rate =
          std::min(rate_of(view.links.at(member->id).in, assumed_rate), disk_limit(*member, false));
      const bool is_written =
          (member->is_being_written || now - member->written_at < kQuietAfterWrite) &&
          now - member->writes_began_at < kLongestWaitForWrites;
      const bool is_busy = is_written || view.sends.is_in_use(member->id) ||
                           (hold_needs_sample && member->planned > 0);
      add({member, coming_load(*member), is_busy ? 0 : rate * kLongestBacklogSeconds, is_busy});
    }
  }

  void place(const WantedCopies& wanted, SparePlan& plan) {
    std::uint64_t objects = wanted.objects;
    std::uint64_t bytes = wanted.bytes;
    while (objects > 0) {
      const std::optional<Choice> choice = choose(wanted);
      if (!choice) break;
      Receiver receiver = choice->ring->extract(choice->position).mapped();
      const std::uint64_t count = std::min(objects, objects_that_fit(wanted, receiver));
      const std::uint64_t placed = std::min(bytes, count * wanted.object_bytes);
      plan.legs.push_back({&wanted, receiver.member, placed, receiver.is_busy});
      objects -= count;
      bytes -= placed;
      receiver.load += placed;
      receiver.link_bytes -= static_cast<double>(placed);
      add(receiver);
    }
    if (objects == 0 || wanted.is_against_wave) return;
    plan.unplaced.push_back({&wanted, bytes});
    if ((wanted.keeps_two || std::isinf(wanted.worth)) &&
        plan.unplaced.size() <= kClaimantsConsidered) {
      displace(wanted, bytes, plan);
    }
  }

 private:
  struct Kind {
    bool is_backlogged = false;
    bool spot = false;
    bool at_risk = false;
    std::string_view zone;

    auto operator<=>(const Kind&) const = default;
  };

  // By `position_of`.
  using Ring = std::map<std::uint64_t, Receiver>;

  struct Choice {
    Ring* ring = nullptr;
    Ring::iterator position;
  };

  // Fibonacci hashing spreads ids that count up evenly, and gives no two the same position.
  static std::uint64_t position_of(const Member& member) { return member.id * 0x9e3779b97f4a7c15U; }

  void add(const Receiver& receiver) {
    const Member& member = *receiver.member;
    by_kind_[{receiver.link_bytes <= 0, member.spot, member.at_risk, member.zone}].emplace(
        position_of(member), receiver);
  }

  // An irreplaceable object takes the room of recomputable ones' spare copies, and one that keeps
  // two copies that of any. The room counts as taken at once, or lesser copies would fill it again.
  void displace(const WantedCopies& wanted, std::uint64_t bytes, SparePlan& plan) {
    for (auto& [kind, ring] : by_kind_) {
      for (auto& [position, receiver] : ring) {
        if (!may_use(wanted, receiver)) continue;
        std::uint64_t lesser = 0;
        for (const auto& [keeper, group] : yielding_on(view_, *receiver.member)) {
          if (wanted.keeps_two || group->recompute_seconds) lesser += group->bytes;
        }
        const std::uint64_t limit = receiver.limit_for(wanted);
        const std::uint64_t most = limit + lesser + receiver.member->incoming_spares;
        if (receiver.load + wanted.object_bytes > most || receiver.load + bytes <= limit) continue;
        receiver.load = std::min(receiver.load + bytes, most);
        return plan.displacements.push_back(
            {receiver.member, std::min(lesser, receiver.load - limit)});
      }
    }
  }

  [[nodiscard]] bool may_use(const WantedCopies& wanted, const Receiver& receiver) const {
    if (receiver.member->is_bucket() && !wanted.from->bucket_error.empty()) return false;
    return !receiver.member->shares_machine_with(*wanted.from) &&
           view_.links.at(wanted.from->id).trusts(receiver.member->id, view_.context.now());
  }

  std::optional<Choice> choose(const WantedCopies& wanted) {
    const auto preference = [&](const Receiver& one) {
      return std::tuple(one.link_bytes <= 0, one.member->risk_beside(*wanted.from), one.share());
    };
    std::optional<Choice> best;
    for (auto& [kind, ring] : by_kind_) {
      if (wanted.is_against_wave && kind.spot) continue;
      auto it = ring.upper_bound(position_of(*wanted.from));
      std::size_t candidates = 0;
      for (std::size_t n = std::min(ring.size(), kReceiversConsidered);
           n > 0 && candidates < kCandidatesCompared; --n, ++it) {
        if (it == ring.end()) it = ring.begin();
        if (objects_that_fit(wanted, it->second) == 0) continue;
        ++candidates;
        if (!best || preference(it->second) < preference(best->position->second))
          best = {&ring, it};
      }
    }
    return best;
  }

  [[nodiscard]] std::uint64_t objects_that_fit(const WantedCopies& wanted,
                                               const Receiver& receiver) const {
    const std::uint64_t limit = receiver.limit_for(wanted);
    const std::uint64_t room = limit - std::min(limit, receiver.load);
    if (room < wanted.object_bytes || !may_use(wanted, receiver)) return 0;
    if (wanted.object_bytes == 0) return UINT64_MAX;
    if (receiver.link_bytes <= 0) return room / wanted.object_bytes;
    return std::min(room / wanted.object_bytes,
                    static_cast<std::uint64_t>(receiver.link_bytes) / wanted.object_bytes + 1);
  }

  const View& view_;
  std::map<Kind, Ring> by_kind_;
};

}  // namespace

SparePlan plan_spares(const View& view, const Needs& needs) {
  SparePlan plan;
  if (needs.wanted.empty()) return plan;
  Placer placer(view);
  for (const WantedCopies& wanted : needs.wanted) placer.place(wanted, plan);
  return plan;
}

std::vector<Yielding> yielding_on(const View& view, const Member& holder) {
  std::vector<Yielding> found;
  for (const CopySet* set : view.copies.sets_on(holder.id)) {
    if (!set->gives_way_on(holder, view.context.options())) continue;
    for (const auto& [id, group] : set->waiting) found.push_back({set->primary()->id, &group});
  }
  std::ranges::sort(found, {}, [](const Yielding& one) {
    return std::pair(one.group->worth(), one.group->records.front());
  });
  return found;
}

std::string why_no_room(const View& view, const Member& member) {
  const auto is_elsewhere = [&](const Member* other) {
    return other->stays() && !other->shares_machine_with(member);
  };
  return std::ranges::any_of(view.members.all(), is_elsewhere)
             ? "no other machine that it can reach has enough free room"
             : "no worker that stays is on another machine";
}

SpareLimits spare_limits(const Member& member) {
  const std::uint64_t memory =
      std::min({member.memory, member.limit, member.usable_memory.value_or(UINT64_MAX)});
  const auto share = [&](double of_memory) {
    return static_cast<std::uint64_t>(static_cast<double>(memory) * of_memory);
  };
  if (member.honours_reservations) return {share(kFillIfGuarded), memory};
  return {share(kFillIfUnguarded), share(kCeilingIfUnguarded)};
}

std::uint64_t coming_load(const Member& member) {
  return std::max(member.load(), member.bytes + member.incoming_spares + member.planned);
}

}  // namespace sluice::core
