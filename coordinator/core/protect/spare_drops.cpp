#include "coordinator/core/protect/spare_drops.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace sluice::core {
namespace {

constexpr std::chrono::milliseconds kAbortTakes{250};

}  // namespace

bool SpareDrops::is_making_room(const Member& holder) const {
  const auto it = room_is_free_at_.find(holder.id);
  return is_crowded(holder) || (it != room_is_free_at_.end() && it->second > context_.now());
}

bool SpareDrops::is_crowded(const Member& holder) const {
  return coming_load(holder) > spare_limits(holder).ceiling &&
         view_.copies.yielding_bytes(holder) > 0;
}

void SpareDrops::review(const Member& holder) {
  if (!is_crowded(holder)) return;
  if (const std::uint64_t incoming = holder.incoming_spares; incoming > 0) {
    sends_.stop_spares_to({holder.id});
    if (holder.incoming_spares < incoming)
      room_is_free_at_[holder.id] = context_.now() + kAbortTakes;
  }
  const std::uint64_t load = coming_load(holder);
  const std::uint64_t fill = spare_limits(holder).fill;
  if (load > fill) make_room(holder, load - fill);
}

void SpareDrops::follow_plan() {
  if (context_.policy().protect == Protect::off) return;
  for (const Member* member : view_.members.all()) {
    if (member->planned > 0) review(*member);
  }
}

bool SpareDrops::follow(const Needs& needs, const SparePlan& plan) {
  checks_.forget_expired();
  std::erase_if(awaited_, [&](const auto& entry) { return !checks_.is_asked(entry.first); });
  std::erase_if(room_is_free_at_,
                [&](const auto& entry) { return entry.second <= context_.now(); });
  for (const Member* member : view_.members.all()) review(*member);
  for (const auto& [holder, bytes] : plan.displacements) make_room(*holder, bytes);
  for (const NeedlessCopies& needless : needs.needless) {
    awaited_[needless.keeper][needless.holder].at_most = 0;
  }
  for (const NeedlessCopies& needless : needs.needless) {
    awaited_[needless.keeper][needless.holder].at_most += needless.bytes;
    checks_.ask(needless.keeper);
  }
  return !awaited_.empty();
}

// A call that is repeated before the keepers have answered asks for no more than the first.
void SpareDrops::make_room(const Member& holder, std::uint64_t bytes) {
  std::map<WorkerId, std::uint64_t> by_keeper;
  for (const auto& [keeper, group] : yielding_on(view_, holder)) {
    const std::uint64_t taken = std::min(bytes, group->bytes);
    if (taken > 0) by_keeper[keeper] += taken;
    bytes -= taken;
  }
  for (const auto& [keeper, taken] : by_keeper) {
    awaited_[keeper][holder.id].at_least = taken;
    checks_.ask(keeper);
  }
}

void SpareDrops::on(const Synced& event) {
  if (!checks_.take_answer(event)) return;
  const auto awaited = awaited_.extract(event.worker);
  for (const auto& [id, amount] : awaited.mapped()) {
    const Member* holder = view_.members.find(id);
    if (holder == nullptr) continue;
    DropCopies drop{id};
    std::uint64_t freed = 0;
    for (const auto& [keeper, group] : yielding_on(view_, *holder)) {
      if (keeper != event.worker) continue;
      for (const RecordId record : group->records) {
        ObjectInfo object = view_.copies.info(record);
        if (freed >= amount.at_least && freed + object.size > amount.at_most) break;
        if (object.size == 0) continue;
        freed += object.size;
        drop.objects.push_back({std::move(object.key), object.version});
      }
    }
    if (drop.objects.empty()) continue;
    context_.note(LogLevel::debug, {"spares_dropped", holder->name},
                  fmt::format("{} drops {} of spare copies", holder->name, format_size(freed)),
                  amount.at_least > 0 ? "their room is needed" : "they are not needed any more");
    context_.issue(std::move(drop));
  }
}

}  // namespace sluice::core
