#include "coordinator/core/machines/room.h"

namespace sluice::core {
namespace {

constexpr Duration kNearDeadline = std::chrono::minutes{5};

// What is in flight is still counted at its sender.
std::uint64_t unused(const Member& member) {
  return member.memory - std::min(member.memory, member.usage.bytes);
}

}  // namespace

Room Room::of(const State& state) {
  Room room;
  for (const auto& [id, member] : state.fleet.members()) {
    if (member.leaving || member.parking) continue;
    room.free += unused(member);
    ++room.receivers;
  }
  for (const auto& [worker, drain] : state.drains) {
    const Usage& usage = state.fleet.at(worker).usage;
    const UnsafeObjects& stock = state.copies.stock(worker);
    room.bytes_to_move += (drain.listed ? stock.bytes : usage.bytes) + usage.task_output_bytes;
    room.objects_to_move += drain.listed ? stock.objects : usage.objects;
    const auto deadline = drain.notices.deadline();
    room.urgent |= deadline && *deadline > state.now && *deadline < state.now + kNearDeadline;
  }
  return room;
}

Room Room::without(const Machine& machine, const State& state) const {
  Room room = *this;
  for (const WorkerId worker : machine.workers) {
    const Member& member = state.fleet.at(worker);
    if (member.leaving || member.parking) continue;
    room.free -= unused(member);
    --room.receivers;
    room.bytes_to_move += member.usage.bytes + member.usage.task_output_bytes;
    room.objects_to_move += member.usage.objects;
  }
  return room;
}

}  // namespace sluice::core
