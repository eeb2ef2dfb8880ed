#include "coordinator/core/machines/retirer.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "base/format.h"
#include "coordinator/core/machines/room.h"

namespace sluice::core {

void Retirer::reinstate() {
  const MachineTally tally = machines_.tally();
  if (tally.leaving == 0) return;
  std::uint32_t capacity = tally.capacity();
  std::uint32_t charged = tally.charged;
  const Room room = Room::of(view_);
  const bool room_is_needed = room.urgent && !room.suffices();
  for (Machine& machine : machines_.all()) {
    if ((capacity >= target_.value() && !room_is_needed) || charged >= target_.limits.max) return;
    if (!can_stay(machine)) continue;
    machine.retiring = false;
    machine.end_reason.clear();
    machine.active_at = context_.now();
    for (const WorkerId worker : machine.workers) drains_.withdraw(worker, kFleetSource);
    machines_.follow_workers(machine);
    ++capacity;
    ++charged;
  }
}

// The provider must not have been told to end the machine. It must still have all its workers, and
// they must have no other notice.
bool Retirer::can_stay(const Machine& machine) const {
  if (machine.state != MachineState::leaving || !machine.retiring) return false;
  if (machine.terminate_calls > 0) return false;
  if (!machine.departures.empty() && machine.departures.back().at >= machine.since) return false;
  return !machines_.any_worker(machine, [&](const Member& member) {
    return view_.drains.at(member.id).notices.sources().size() > 1;
  });
}

// All that can go are chosen in one step, so that none of them receives from another.
void Retirer::run() {
  MachineTally tally = machines_.tally();
  Room room = Room::of(view_);
  for (const Candidate& candidate : candidates()) {
    Machine& machine = *candidate.machine;
    const auto reason = reason_to_retire(candidate, tally.running);
    const Room room_after = room.without(machine, view_);
    if (!reason) {
      machine.reason_to_stay =
          tally.running > target_.value() ? ReasonToStay::work : ReasonToStay::target;
    } else if (room.urgent) {
      machine.reason_to_stay = ReasonToStay::leavers;
    } else if (!room_after.suffices()) {
      machine.reason_to_stay = ReasonToStay::data;
    } else {
      room = room_after;
      --tally.running;
      machine.end_reason = *reason;
      context_.note(LogLevel::info, {"retire", machine.id},
                    fmt::format("machine {} is retired", machine.id), machine.end_reason);
      drain(machine);
      // An idle machine takes its share of the target along, or it would be launched again.
      if (tally.running < target_.value()) {
        target_.scaled = target_.value() - 1;
        context_.issue(RememberScale{target_.scaled});
      }
    }
  }
}

void Retirer::drain(Machine& machine) {
  machine.retiring = true;
  for (const WorkerId worker : machine.workers) drains_.notice(worker, {kFleetSource});
  machines_.follow_workers(machine);
}

// The cheapest to lose comes first.
std::vector<Retirer::Candidate> Retirer::candidates() {
  std::vector<Candidate> found;
  for (Machine& machine : machines_.all()) {
    if (machine.state != MachineState::running || !machine.managed()) continue;
    if (machine.has_id(context_.options().own_machine)) {
      machine.reason_to_stay = ReasonToStay::coordinator;
    } else if (machines_.any_worker(machine, [](const Member& member) { return member.parking; })) {
      machine.reason_to_stay = ReasonToStay::parking;
    } else if (machines_.any_worker(machine, std::mem_fn(&Member::suspect))) {
      machine.reason_to_stay = ReasonToStay::suspect;
    } else {
      Candidate& candidate = found.emplace_back(Candidate{&machine});
      for (const WorkerId worker : machine.workers) {
        const Member& member = view_.members.at(worker);
        candidate.replaced |= member.at_risk && !machine.replacement.empty();
        candidate.busy |= member.busy();
        candidate.bytes += member.bytes;
      }
    }
  }
  std::ranges::sort(found, {}, [](const Candidate& one) {
    return std::tuple(!one.replaced, one.busy, one.bytes, one.machine->active_at,
                      one.machine->number);
  });
  return found;
}

std::optional<std::string> Retirer::reason_to_retire(const Candidate& candidate,
                                                     std::uint32_t running) const {
  if (running > target_.value()) {
    if (candidate.replaced) return "it is at risk, and has been replaced";
    if (target_.shrinks_at_once || running > target_.limits.max) {
      return fmt::format("the fleet was above its target of {}", target_.value());
    }
  }
  const Duration idle_for =
      context_.now() - std::max(candidate.machine->active_at, target_.scaled_at);
  const std::uint32_t floor = target_.limits.idle_timeout ? target_.floor() : target_.value();
  if (candidate.busy || idle_for < target_.idle_timeout() || running <= floor) return {};
  return "it was idle for " + format_duration(idle_for);
}

}  // namespace sluice::core
