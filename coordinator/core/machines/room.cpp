#include "coordinator/core/machines/room.h"

namespace sluice::core {
namespace {

constexpr Duration kNearDeadline = std::chrono::minutes{5};

// Spare copies give way, and need not move.
std::uint64_t own_bytes(const Member& member, const View& view) {
  return member.bytes - std::min(member.bytes, view.copies.yielding_bytes(member));
}

// What is in flight is still counted at its sender.
std::uint64_t unused(const Member& member, const View& view) {
  return member.memory - std::min(member.memory, own_bytes(member, view));
}

}  // namespace

Room Room::of(const View& view) {
  Room room;
  for (const Member* member : view.members.all()) {
    if (!member->may_stay() || member->parking) continue;
    room.free += unused(*member, view);
    ++room.receivers;
  }
  const TimePoint now = view.context.now();
  for (const auto& [worker, drain] : view.drains.all()) {
    const Member& leaver = view.members.at(worker);
    const UnsafeObjects unsafe = view.copies.unsafe_on(worker);
    room.bytes_to_move += (drain.listed() ? unsafe.bytes : leaver.bytes) + leaver.task_output_bytes;
    room.objects_to_move += drain.listed() ? unsafe.objects : leaver.objects;
    const auto deadline = drain.notices.deadline();
    room.urgent |= deadline && *deadline > now && *deadline < now + kNearDeadline;
  }
  return room;
}

Room Room::without(const Machine& machine, const View& view) const {
  Room room = *this;
  for (const WorkerId worker : machine.workers) {
    const Member& member = view.members.at(worker);
    if (!member.may_stay() || member.parking) continue;
    room.free -= unused(member, view);
    --room.receivers;
    room.bytes_to_move += own_bytes(member, view) + member.task_output_bytes;
    room.objects_to_move += member.objects;
  }
  return room;
}

}  // namespace sluice::core
