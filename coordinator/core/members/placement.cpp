#include "coordinator/core/members/placement.h"

#include <array>
#include <span>
#include <utility>

namespace sluice::core {
namespace {

// Returns the member of least rank, and then of least load, among those that qualify and have room.
std::optional<WorkerId> best_of(const View& view, std::span<const Member* const> members,
                                std::uint64_t size, auto qualifies, auto rank) {
  const auto preference = [&](const Member& member) {
    const double share =
        static_cast<double>(member.load() + size) / (static_cast<double>(member.memory) + 1);
    return std::pair{rank(member), share};
  };
  for (const bool displaces_spares : {false, true}) {
    const Member* best = nullptr;
    for (const Member* member : members) {
      if (!member->stays() || !qualifies(*member) || size > member->memory) continue;
      const std::uint64_t yielding = displaces_spares ? view.copies.yielding_bytes(*member) : 0;
      if (member->load() - yielding > member->memory - size) continue;
      if (best == nullptr || preference(*member) < preference(*best)) best = member;
    }
    if (best != nullptr) return best->id;
  }
  return {};
}

}  // namespace

std::optional<WorkerId> place_write(const View& view, std::uint64_t size,
                                    std::optional<WorkerId> only) {
  const std::array named{only ? view.members.find(*only) : nullptr};
  if (only && named.front() == nullptr) return {};
  return best_of(
      view, only ? std::span<const Member* const>(named) : view.members.all(), size,
      [](const Member& member) { return !member.parking; },
      [](const Member& member) { return member.at_risk; });
}

std::optional<WorkerId> place_second_copy(const View& view, std::uint64_t size, WorkerId first) {
  const Member& primary = view.members.at(first);
  return best_of(
      view, view.members.all(), size,
      [&](const Member& member) {
        return !member.is_bucket() && !member.shares_machine_with(primary);
      },
      [&](const Member& member) { return member.risk_beside(primary); });
}

}  // namespace sluice::core
