#include "coordinator/core/drain/evictor.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/format.h"

namespace sluice::core {
namespace {

// This bounds the cost of one plan.
constexpr std::size_t kClaimantsConsidered = 4;

// The room that a sender lacks for the irreplaceable objects that it could send next.
struct Shortage {
  std::uint64_t bytes = 0;
  // Less room than this would fit none of them.
  std::uint64_t object_bytes = UINT64_MAX;
};

std::optional<Shortage> shortage_of(const plan::Sender& sender, const plan::Route& route) {
  std::vector<std::uint64_t> placed(sender.groups.size());
  for (const plan::Leg& leg : route.legs) placed[leg.group] += leg.bytes;

  Shortage shortage;
  std::uint64_t with_room = sender.bytes_in_flight;
  for (std::size_t g = 0; g < placed.size(); ++g) {
    const plan::Group& group = sender.groups[g];
    if (!group.group || group.recompute_seconds) continue;
    with_room += placed[g];
    if (placed[g] >= group.bytes) continue;
    shortage.bytes += group.bytes - placed[g];
    shortage.object_bytes = std::min(shortage.object_bytes, group.bytes / group.objects);
  }
  const auto imminent = static_cast<std::uint64_t>(sender.rate * plan::kImminentSeconds);
  if (shortage.bytes == 0 || with_room >= imminent ||
      sender.seconds_for(with_room + shortage.object_bytes, 1) > sender.time_left) {
    return {};
  }
  shortage.bytes = std::max(std::min(shortage.bytes, imminent - with_room), shortage.object_bytes);
  return shortage;
}

}  // namespace

void Evictor::follow_plan(const plan::Problem& problem, const plan::Plan& plan) {
  if (pending_ && checks_.is_asked(pending_->keeper)) return;
  checks_.forget_expired();
  pending_.reset();
  std::vector<std::size_t> claimants;
  for (std::size_t s = 0; s < problem.senders.size(); ++s) {
    const plan::Sender& sender = problem.senders[s];
    if (sender.need == plan::Need::forced && sender.started &&
        plan.routes[s].bytes_without_room > 0 && shortage_of(sender, plan.routes[s])) {
      claimants.push_back(s);
    }
  }
  std::ranges::sort(claimants, {},
                    [&](std::size_t s) { return std::pair(plan.routes[s].slack, s); });
  claimants.resize(std::min(claimants.size(), kClaimantsConsidered));
  for (const std::size_t s : claimants) {
    pending_ = choose(problem.senders[s], plan.routes[s]);
    if (pending_) return checks_.ask(pending_->keeper);
  }
}

std::optional<Evictor::Eviction> Evictor::choose(const plan::Sender& claimant,
                                                 const plan::Route& route) const {
  const Shortage shortage = shortage_of(claimant, route).value();
  for (const auto& [keeper, drain] : view_.drains.all()) {
    if (keeper == claimant.id || drain.phase != Phase::holding) continue;
    std::set<WorkerId> holders;
    for (const CopySet* set : view_.copies.sets_on(keeper)) {
      holders.insert(set->key.early.begin(), set->key.early.end());
    }
    for (const WorkerId holder : holders) {
      if (!view_.links.at(claimant.id).trusts(holder, context_.now())) continue;
      const Eviction eviction{claimant.id, keeper, holder, shortage.bytes};
      std::uint64_t freed = 0;
      for (const ObjectGroup* group : evictable(eviction)) freed += group->bytes;
      if (freed > 0 && freed + view_.members.at(holder).unreserved >= shortage.object_bytes) {
        return eviction;
      }
    }
  }
  return {};
}

// Recomputable objects come first. Irreplaceable ones yield only to a firm deadline that is earlier
// than their own, so that two leavers cannot take the same room from each other in turn.
std::vector<const ObjectGroup*> Evictor::evictable(const Eviction& eviction) const {
  const Drain* claimant = view_.drains.find(eviction.claimant);
  const Drain* keeper = view_.drains.find(eviction.keeper);
  const Member* holder = view_.members.find(eviction.holder);
  if (claimant == nullptr || keeper == nullptr || keeper->phase != Phase::holding ||
      holder == nullptr || !holder->stays()) {
    return {};
  }
  const bool all_yield = !copies_everything(*claimant, context_.policy()) &&
                         claimant->notices.deadline() < keeper->notices.deadline();
  std::vector<const ObjectGroup*> groups;
  for (const CopySet* set : view_.copies.sets_on(eviction.keeper)) {
    const Location* copier = set->copier();
    if (copier == nullptr || copier->id != eviction.keeper || !set->is_early_on(*holder) ||
        std::ranges::binary_search(set->key.holders, eviction.claimant)) {
      continue;
    }
    for (const auto& [id, group] : set->waiting) {
      if (group.recompute_seconds) groups.insert(groups.begin(), &group);
      if (!group.recompute_seconds && all_yield) groups.push_back(&group);
    }
  }
  return groups;
}

void Evictor::on(const Synced& event) {
  if (!pending_ || !checks_.take_answer(event)) return;
  const Eviction eviction = *std::exchange(pending_, {});

  DropCopies drop{eviction.holder};
  std::uint64_t freed = 0;
  for (const ObjectGroup* group : evictable(eviction)) {
    for (auto it = group->records.begin(); it != group->records.end() && freed < eviction.bytes;) {
      ObjectInfo object = view_.copies.info(*it++);
      freed += object.size;
      drop.objects.push_back({std::move(object.key), object.version});
    }
  }
  if (drop.objects.empty()) return;
  const std::string& name = view_.members.at(eviction.keeper).name;
  context_.note(LogLevel::info, {"evicted", name, view_.drains.at(eviction.keeper).id},
                fmt::format("{} gives up {} of early copies", name, format_size(freed)),
                view_.members.at(eviction.claimant).name + " needs the room now");
  context_.issue(std::move(drop));
}

}  // namespace sluice::core
