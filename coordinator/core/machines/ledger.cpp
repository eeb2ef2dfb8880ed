#include "coordinator/core/machines/ledger.h"

#include <algorithm>

#include "base/format.h"
#include "coordinator/core/machines/unmatched.h"
#include "sluice/error.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// Timeouts are kept to within this.
constexpr Duration kLongestReconcilePause = 1s;
// Changes that come together share one pass over the table.
constexpr Duration kPausePerMachine = 10us;
constexpr int kLeasesToReturn = 3;
constexpr std::size_t kDeparturesRemembered = 64;
constexpr std::uint32_t kMostMachines = 100'000;

void validate(const FleetOptions& fleet) {
  const auto reject = [](const std::string& why) { throw Error(Errc::invalid_argument, why); };
  if (fleet.min > fleet.max)
    reject(fmt::format("min ({}) is above max ({})", fleet.min, fleet.max));
  if (fleet.max > kMostMachines) reject(fmt::format("max must be at most {}", kMostMachines));
  for (const auto& [name, duration] : {std::pair{"idle_timeout", fleet.idle_timeout.value_or(1s)},
                                       {"boot_timeout", fleet.boot_timeout},
                                       {"reconcile_every", fleet.reconcile_every},
                                       {"lease", fleet.lease},
                                       {"fallback_after", fleet.fallback_after}}) {
    if (duration < 10ms || duration > kLongestDuration) {
      reject(fmt::format("{} must be between 10 ms and 10 years", name));
    }
  }
}

}  // namespace

Ledger::Ledger(Context& context, const View& view, Drains& drains, ExpectedWorkers& expected,
               GiveUp give_up)
    : context_(context),
      view_(view),
      options_(context.options().ledger),
      launcher_(context, view, machines_, expected),
      reconciler_(context, view, machines_, launcher_, std::move(give_up)),
      retirer_(context, view, machines_, drains, target_) {
  validate(options_.fleet);
}

std::optional<std::string> Ledger::objection(const WorkerJoined& worker) {
  const Machine* machine = find_machine(worker.name, worker.machine);
  if (machine == nullptr || !is_being_ended(*machine)) return {};
  return fmt::format("machine '{}' is being terminated: {}", machine->id, machine->end_reason);
}

bool Ledger::is_being_ended(const Machine& machine) const {
  if (machine.state == MachineState::terminating) return !machine.awaits_return;
  // The id of a machine that is gone may have been given to a new one.
  return machine.state == MachineState::gone && machine.terminate_calls > 0 && options_.scales &&
         !machines_.has_open_request();
}

void Ledger::join(const Member& member) {
  Machine& machine = machine_for(member);
  if (machine.state == MachineState::booting) launcher_.joined(machine);
  if (machine.awaits_return) {
    machine.left_in_order = false;
    if (!machine.retiring) machine.end_reason.clear();
  }
  // A worker that was given up has not gone after all.
  if (machine.awaited.erase(member.id) > 0) {
    std::erase_if(machine.departures,
                  [&](const Departure& one) { return one.worker == member.name; });
  }
  reconciler_.withdraw_lost_tasks(member.id);
  machine.workers.insert(member.id);
  machine.active_at = context_.now();
  machine_of_[member.id] = &machine;
  if (machine.retiring) retirer_.drain(machine);
  machines_.follow_workers(machine);
  changed_ = true;
}

void Ledger::move_to_machine(const Member& member) {
  const auto it = machine_of_.find(member.id);
  // A managed entry shows that the provider, too, knows the machine by the worker's name.
  if (it == machine_of_.end() || it->second->managed()) return;
  Machine& former = *it->second;
  former.workers.erase(member.id);
  former.workers.empty() ? machines_.erase(former) : machines_.follow_workers(former);

  // It is too late to refuse the worker, which may hold data by now. So it drains.
  Machine* machine = machines_.with_id(member.machine);
  if (machine != nullptr && is_being_ended(*machine)) {
    machine->retiring = true;
    machines_.enter(*machine, MachineState::leaving);
  }
  join(member);
}

// A worker without a machine id goes by its name. So does one whose name is a managed machine's id
// while its own id is not, since it may have joined by that name before it learnt the id.
Machine* Ledger::find_machine(const std::string& name, const std::string& id) {
  const auto is_ours = [](const Machine* machine) {
    return machine != nullptr && machine->managed() && machine->state != MachineState::gone;
  };
  Machine* by_name = machines_.with_name(name);
  if (id.empty()) return by_name;
  Machine* by_id = machines_.with_id(id);
  return is_ours(by_name) && !is_ours(by_id) ? by_name : by_id;
}

Machine& Ledger::machine_for(const Member& member) {
  Machine* machine = find_machine(member.name, member.machine);
  if (machine != nullptr && machine->state != MachineState::gone) {
    if (!member.machine.empty()) machines_.take_name_as_id(*machine);
    return *machine;
  }
  // The machine of a worker that returns was not gone.
  if (machine != nullptr && !machine->managed() && member.contact == Contact::joining) {
    machines_.erase(*std::exchange(machine, nullptr));
  }
  // A listing that was wrong has closed it too early.
  if (machine != nullptr && machine->managed() && machine->is_untouched()) return *machine;
  if (member.machine.empty()) return machines_.open_by_name(member.name);
  return machines_.open({.id = member.machine, .state = MachineState::running});
}

void Ledger::note_activity(WorkerId worker) {
  const auto it = machine_of_.find(worker);
  if (it != machine_of_.end()) it->second->active_at = context_.now();
}

void Ledger::follow(WorkerId worker) {
  const auto it = machine_of_.find(worker);
  if (it == machine_of_.end()) return;
  machines_.follow_workers(*it->second);
  changed_ = true;
}

void Ledger::depart(const Member& member, const std::optional<Drain>& drain, Exit exit) {
  const auto entry = machine_of_.extract(member.id);
  if (!entry) return;
  Machine& machine = *entry.mapped();
  machine.workers.erase(member.id);
  // A silent worker that was empty when last heard may have had objects from a solo drain since. A
  // dead one's objects may be on its disk, and a firewall can make a live one look dead.
  const bool may_hold_objects =
      exit == Exit::silent || (exit == Exit::dead && (member.objects > 0 || member.parking));
  if (options_.leases && may_hold_objects && member.memory + member.spill > 0) {
    await_return(member, machine, context_.now() + time_to_return(drain));
  }

  if (machine.departures.size() == kDeparturesRemembered) {
    machine.departures.erase(machine.departures.begin());
  }
  machine.departures.push_back(
      {member.name, context_.now(), drain ? drain->id : 0, member.bytes, member.objects});
  // A worker goes in order if it is released, or was known to have little time left.
  const bool in_order = exit == Exit::released || (drain && drain->notices.deadline());
  if (member.tasks > 0) {
    reconciler_.report_lost_tasks({member.id, {member.name, member.tasks, in_order}}, machine);
  }
  changed_ = true;

  if (machine.state == MachineState::gone || machine.state == MachineState::terminating) return;
  if (!machine.workers.empty()) return machines_.follow_workers(machine);
  machine.left_in_order = in_order || machine.state == MachineState::leaving;
  if (machine.retiring) return reconciler_.end(machine, machine.end_reason);
  reconciler_.end(machine, in_order ? "its workers have left after a notice"
                                    : fmt::format("its worker {} was lost", member.name));
}

// Every machine that the worker may be on waits for it.
void Ledger::await_return(const Member& member, Machine& entry, TimePoint until) {
  const auto await_on = [&](Machine& machine) {
    std::erase_if(machine.awaited, [&](const auto& one) { return one.second <= context_.now(); });
    machine.awaited[member.id] = until;
  };
  await_on(entry);
  if (!options_.has_provider || !is_unmatched(entry, context_.options())) return;
  for (Machine& machine : machines_.all()) {
    if (may_be_on(member, machine)) await_on(machine);
  }
}

// A leaver that is cut off drains by itself, and needs its machine for that.
Duration Ledger::time_to_return(const std::optional<Drain>& drain) const {
  const Duration least = kLeasesToReturn * options_.fleet.lease;
  if (!drain) return least;
  const Duration most = options_.fleet.boot_timeout;
  const auto deadline = drain->notices.deadline();
  return std::max(least, deadline ? std::min(*deadline - context_.now(), most) : most);
}

void Ledger::excuse(Duration time) {
  if (time == Duration{} || !options_.has_provider) return;
  const TimePoint began_at = context_.now() - time;
  for (Machine& machine : machines_.all()) {
    for (auto& [worker, until] : machine.awaited) until += until > began_at ? time : Duration{};
    if (machine.state == MachineState::booting) machine.since += time;
  }
}

void Ledger::on(const Restored& event) {
  if (!options_.has_provider) return;
  // An id may have been used again, and then belongs to the entry that is opened last.
  std::vector<MachineRecord> records = event.machines;
  std::ranges::partition(records, [](const auto& one) { return one.state == MachineState::gone; });
  for (MachineRecord& record : records) {
    const bool had_joined =
        record.state == MachineState::running || record.state == MachineState::leaving;
    const bool was_leaving = record.state == MachineState::leaving;
    if (had_joined) record.state = MachineState::booting;
    Machine& machine = machines_.open(std::move(record));
    machine.rejoining = machine.ever_listed = had_joined;
    machine.slow = was_leaving;
    // Its workers' ids are not remembered, so one that rejoins does not speak for the others. One
    // that had not joined may have had unmatched workers.
    if (machine.state == MachineState::booting) {
      machine.awaited[0] = context_.now() + time_to_return({});
    }
    if (machine.state == MachineState::requested) {
      machine.in_doubt = lists_before_launching_ = true;
      machine.call_ends_by = context_.now() + options_.fleet.boot_timeout;
      machine.error = "the coordinator stopped before the provider had answered";
    } else if (machine.state != MachineState::booting) {
      machine.end_reason = "that was decided before a restart";
      machine.terminate_calls = 1;
    }
  }
  target_.scaled = event.scale.value_or(0);
  target_.shrinks_at_once = event.scale.has_value();
  changed_ = true;
}

void Ledger::on(const Scaled& event) {
  if (!options_.scales) return;
  target_.scaled = event.machines;
  target_.scaled_at = context_.now();
  target_.shrinks_at_once = true;
  context_.issue(RememberScale{event.machines});
  context_.note(LogLevel::info, {"target"}, fmt::format("the target is now {}", target_.value()),
                fmt::format("it was scaled to {}", event.machines));
  changed_ = true;
}

void Ledger::on(const Demanded& event) {
  const std::uint32_t slots = std::max(event.tasks_per_machine, 1U);
  const std::uint32_t machines = (event.tasks / slots) + (event.tasks % slots > 0 ? 1 : 0);
  if (std::exchange(target_.demanded, machines) == machines) return;
  target_.shrinks_at_once = false;
  changed_ = true;
}

void Ledger::on(const Adopted& event) {
  if (options_.has_provider && !event.machine.empty()) machines_.adopt(event.machine, "adopted");
}

void Ledger::on(const Launched& event) {
  launcher_.answered(event);
  changed_ = true;
}

void Ledger::on(const Terminated& event) { reconciler_.terminated(event); }

void Ledger::on(const MachinesListed& event) {
  reconciler_.listed(event);
  reconciler_.run();
  changed_ = true;
}

void Ledger::run() {
  changed_ = false;
  reconciled_at_ = context_.now();
  reconciler_.run();
  // Where something else sizes the fleet, an idle timeout still retires the adopted machines.
  if (!options_.scales && options_.fleet.idle_timeout) retirer_.run();
  if (!options_.scales || (lists_before_launching_ && !reconciler_.has_tried_listing())) return;
  retirer_.reinstate();
  launcher_.run(target_.value());
  retirer_.run();
}

std::optional<TimePoint> Ledger::wake_at() const {
  if (!options_.has_provider) return {};
  const Duration pause =
      changed_ ? kPausePerMachine * static_cast<int>(machines_.size()) : kLongestReconcilePause;
  return std::min(reconciled_at_ + pause, reconciler_.list_at());
}

void Ledger::count(MachineCounts& counts) const {
  if (!options_.has_provider) return;
  const MachineTally tally = machines_.tally();
  counts.pending = view_.expected.announced(context_.now()) + tally.pending;
  counts.terminating = tally.terminating;
}

std::optional<std::uint32_t> Ledger::target() const {
  if (!options_.scales) return {};
  return target_.value();
}

std::vector<std::string> Ledger::why(const std::string& name) const {
  const Why why{view_, machines_, target_, launcher_, reconciler_};
  return name.empty() ? why.fleet() : why.named(name);
}

}  // namespace sluice::core
