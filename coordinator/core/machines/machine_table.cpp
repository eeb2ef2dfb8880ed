#include "coordinator/core/machines/machine_table.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace sluice::core {
namespace {

constexpr std::size_t kGoneRemembered = 1000;

Machine* look_up(const std::unordered_map<std::string, Machine*>& index, const std::string& key) {
  const auto it = index.find(key);
  return it == index.end() ? nullptr : it->second;
}

// Of two entries that an id may stand for, either of which may be null, the one that is not gone.
Machine* current_of(Machine* preferred, Machine* other) {
  if (preferred == nullptr || other == nullptr) return preferred == nullptr ? other : preferred;
  const bool is_outlived =
      preferred->state == MachineState::gone && other->state != MachineState::gone;
  return is_outlived ? other : preferred;
}

}  // namespace

Machine& MachineTable::open(MachineRecord record) {
  for (; gone_.size() > kGoneRemembered; gone_.pop_front()) {
    Machine* oldest = with_number(gone_.front());
    if (oldest != nullptr && oldest->state == MachineState::gone) erase(*oldest);
  }

  Machine& machine = machines_[++last_number_];
  static_cast<MachineRecord&>(machine) = std::move(record);
  machine.number = last_number_;
  machine.opened_at = machine.identified_at = machine.active_at = context_.now();
  add_to_index(machine);
  if (machine.managed()) by_token_[machine.token] = &machine;
  enter(machine, machine.state);
  return machine;
}

Machine& MachineTable::open_by_name(const std::string& name) {
  Machine& machine = open({.state = MachineState::running});
  machine.id = name;
  machine.goes_by_name = true;
  add_to_index(machine);
  return machine;
}

void MachineTable::erase(Machine& machine) {
  remove_from_index(machine);
  if (with_token(machine.token) == &machine) {
    by_token_.erase(machine.token);
    context_.issue(RememberMachine{machine.token});
  }
  machines_.erase(machine.number);
}

void MachineTable::enter(Machine& machine, MachineState state) {
  machine.state = state;
  machine.since = context_.now();
  machine.unmatched = {};
  machine.is_queued = machine.is_overdue = false;
  machine.awaits_return =
      state == MachineState::terminating && context_.now() < machine.spared_until();
  if (state == MachineState::gone) gone_.push_back(machine.number);
  remember(machine);
}

Machine& MachineTable::identify(Machine& launch, const std::string& id) {
  Machine* joined = with_id(id);
  if (joined == nullptr || joined->state == MachineState::gone) {
    launch.id = id;
    launch.identified_at = context_.now();
    launch.in_doubt = false;
    launch.error.clear();
    add_to_index(launch);
    enter(launch, MachineState::booting);
    return launch;
  }

  // The machine's worker was quicker than the provider's answer.
  spell_as_provider(*joined, id);
  joined->token = launch.token;
  joined->pool = launch.pool;
  joined->origin = launch.origin;
  joined->opened_at = launch.opened_at;
  by_token_[joined->token] = joined;
  erase(launch);
  remember(*joined);
  return *joined;
}

Machine& MachineTable::adopt(const std::string& id, std::string origin) {
  Machine* machine = with_id(id);
  if (machine == nullptr || machine->state == MachineState::gone) {
    machine = &open({.id = id, .state = MachineState::booting});
  }
  if (machine->managed()) return *machine;
  take_name_as_id(*machine);
  machine->token = next_token();
  machine->origin = std::move(origin);
  by_token_[machine->token] = machine;
  remember(*machine);
  return *machine;
}

void MachineTable::take_name_as_id(Machine& machine) {
  if (!machine.goes_by_name) return;
  remove_from_index(machine);
  machine.goes_by_name = false;
  add_to_index(machine);
}

void MachineTable::spell_as_provider(Machine& machine, const std::string& id) {
  take_name_as_id(machine);
  if (std::exchange(machine.id, id) != id) remember(machine);
}

void MachineTable::follow_workers(Machine& machine) {
  const bool stays = any_worker(machine, [](const Member& member) { return !member.leaving; });
  const MachineState state = stays ? MachineState::running : MachineState::leaving;
  if (state != machine.state) enter(machine, state);
}

std::string MachineTable::next_token() {
  return fmt::format("{}-{}", context_.options().ledger.token_prefix, ++tokens_issued_);
}

Machine* MachineTable::with_id(const std::string& id) {
  return current_of(look_up(by_key_, machine_key(id)), look_up(by_name_, id));
}

Machine* MachineTable::with_name(const std::string& name) {
  Machine* machine = look_up(by_key_, machine_key(name));
  return current_of(machine != nullptr && machine->id == name ? machine : nullptr,
                    look_up(by_name_, name));
}

Machine* MachineTable::with_token(const std::string& token) { return look_up(by_token_, token); }

Machine* MachineTable::with_number(std::uint64_t number) {
  const auto it = machines_.find(number);
  return it == machines_.end() ? nullptr : &it->second;
}

MachineTally MachineTable::tally() const {
  MachineTally tally;
  std::uint32_t former_leavers = 0;
  for (const Machine& machine : all()) {
    switch (machine.state) {
      case MachineState::requested:
      case MachineState::booting:
        if (machine.unmatched.is_counted) break;
        ++tally.charged;
        if (!machine.pending() || machine.was_leaving()) break;
        ++tally.pending;
        if (machine.slow) ++tally.slow;
        break;
      case MachineState::running:
        if (any_worker(machine, std::mem_fn(&Member::takes_work))) ++tally.running;
        break;
      case MachineState::leaving:
        ++tally.leaving;
        break;
      case MachineState::terminating:
        ++tally.terminating;
        ++(machine.left_in_order ? former_leavers : tally.charged);
        break;
      case MachineState::gone:
        break;
    }
  }
  // If the provider ends nothing, machines must not pile up without bound.
  const std::uint32_t excused = std::min(former_leavers, context_.options().ledger.fleet.max);
  tally.charged += tally.running + former_leavers - excused;
  return tally;
}

bool MachineTable::has_open_request() const {
  return std::ranges::any_of(
      all(), [](const Machine& machine) { return machine.state == MachineState::requested; });
}

void MachineTable::add_to_index(Machine& machine) {
  if (machine.id.empty()) return;
  (machine.goes_by_name ? by_name_[machine.id] : by_key_[machine_key(machine.id)]) = &machine;
}

void MachineTable::remove_from_index(const Machine& machine) {
  auto& index = machine.goes_by_name ? by_name_ : by_key_;
  const auto it = index.find(machine.goes_by_name ? machine.id : machine_key(machine.id));
  if (it != index.end() && it->second == &machine) index.erase(it);
}

void MachineTable::remember(const Machine& machine) {
  if (!machine.managed()) return;
  MachineRecord record = machine;
  // The next run, too, must wait for its workers.
  if (machine.awaits_return) record.state = MachineState::leaving;
  context_.issue(RememberMachine{machine.token, std::move(record)});
}

}  // namespace sluice::core
