#include "tests/coordinator/machines/world.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/check.h"
#include "base/machine_id.h"

namespace sluice::core {

World::World(FleetOptions fleet, std::uint64_t seed)
    : cloud(clock, seed), fleet_(std::move(fleet)) {
  cloud.on_born = [this](const std::string& id) {
    clock.after(boot, [this, id] {
      for (int n = 0; n < workers_per_machine && !cloud.instances.at(id).died_at; ++n) {
        boot_worker(name_for(id, n), id);
      }
    });
  };
  cloud.on_died = [this](const std::string& id) {
    for (auto& [worker, process] : processes) process.alive &= process.machine != id;
  };
  boot_core();
  beat();
}

void World::boot_core() {
  core = std::make_unique<Core>(Options{.single_copy = true,
                                        .ledger = {.fleet = fleet_,
                                                   .leases = true,
                                                   .has_provider = true,
                                                   .scales = true,
                                                   .token_prefix = fmt::format("run{}", ++run_)}});
  Restored restored{.scale = scale_};
  for (const auto& [token, record] : journal_) restored.machines.push_back(record);
  tell(restored);
}

void World::restart(Duration downtime) {
  pause(downtime);
  events_.clear();
  aborted_.clear();
  wake_at_.reset();
  leavers_at_restart_.insert(leavers_.begin(), leavers_.end());
  boot_core();
  for (auto& [worker, process] : processes) {
    process.leaving = false;
    if (process.alive) join(worker, true);
  }
}

void World::tell(Event event) {
  events_.push_back(std::move(event));
  if (stepping_ || clock.now() < paused_until_) return;
  stepping_ = true;
  const auto armed_for = wake_at_;
  for (; !events_.empty(); events_.pop_front()) {
    const Step step = core->step(events_.front(), clock.now());
    wake_at_ = step.wake_at;
    for (const Command& command : step.commands) {
      std::visit([this](const auto& alternative) { obey(alternative); }, command);
    }
  }
  stepping_ = false;
  if (!wake_at_ || wake_at_ == armed_for) return;
  clock.after(*wake_at_ - clock.now(), [this] {
    if (wake_at_ != clock.now()) return;
    wake_at_.reset();
    tell(Tick{});
  });
}

void World::run_until(Duration time) {
  while (clock.run_next(TimePoint{time}, {})) {
  }
  clock.move_to(TimePoint{time});
}

void World::beat() {
  clock.after(1s, [this] { beat(); });
  if (clock.now() < paused_until_) return;
  // The worst order for a host that has stood still.
  tell(Tick{});
  for (const auto& [worker, process] : processes) {
    if (process.alive) tell(Heard{worker});
  }
  check();
}

void World::check() const {
  const auto stays = [&](const std::string& id) {
    return !leavers_.contains(id) && !leavers_at_restart_.contains(id);
  };
  SLUICE_CHECK(std::cmp_less_equal(std::ranges::count_if(cloud.alive(), stays), fleet_.max));
  // A count that had gone below zero would be huge.
  const MachineCounts counts = status().machines;
  SLUICE_CHECK(counts.pending <= journal_.size() && counts.terminating <= journal_.size());
  SLUICE_CHECK(counts.running <= processes.size());
}

void World::boot_worker(const std::string& name, const std::string& machine) {
  // Without its id, a worker that starts after the call to terminate could not be refused.
  const bool is_late = identifies_after && !told_to_terminate_.contains(machine);
  const WorkerId worker = start_worker(name, machine, is_late ? "" : own_id(machine));
  if (is_late) clock.after(*identifies_after, [this, worker] { identify(worker); });
}

WorkerId World::start_worker(const std::string& name, const std::string& machine) {
  return start_worker(name, machine, machine);
}

WorkerId World::start_worker(const std::string& name, const std::string& machine,
                             const std::string& machine_id) {
  const WorkerId worker = processes.size() + 1;
  processes[worker] = {.name = name, .machine = machine, .machine_id = machine_id};
  join(worker, false);
  return worker;
}

void World::identify(WorkerId worker) {
  Process& process = processes.at(worker);
  process.machine_id = own_id(process.machine);
  if (process.alive) tell(MachineIdentified{worker, process.machine_id});
}

void World::add_bystander(std::uint32_t machines) {
  start_worker("bystander", "");
  tell(Scaled{machines + 1});
}

void World::end_process(WorkerId worker) {
  processes.at(worker).alive = false;
  processes.at(worker).objects.clear();
}

void World::join(WorkerId worker, bool returning) {
  const Process& process = processes.at(worker);
  tell(WorkerJoined{.worker = worker,
                    .name = process.name,
                    .machine = process.machine_id,
                    .memory = memory,
                    .returning = returning});
  report_copies(worker);
  report_usage(worker);
  std::vector<Notice> notices;
  if (const auto it = deadlines_.find(process.machine); it != deadlines_.end()) {
    notices.push_back({"aws", it->second - clock.now(), true});
  }
  if (returning) return tell(Resumed{worker, notices});
  for (const Notice& notice : notices) tell(Noticed{worker, notice});
}

std::string World::name_for(const std::string& machine, int index) const {
  if (!reuses_addresses) return fmt::format("{}/{}", machine, index);
  for (int host = 5;; ++host) {
    std::string address = fmt::format("10.0.0.{}", host);
    const auto has_it = [&](const auto& entry) {
      return entry.second.alive && entry.second.name == address;
    };
    if (std::ranges::none_of(processes, has_it)) return address;
  }
}

WorkerId World::worker_on(const std::string& machine) const {
  for (const auto& [worker, process] : processes) {
    if (process.alive && process.machine == machine) return worker;
  }
  return 0;
}

void World::store(WorkerId worker, int count, std::uint64_t size) {
  while (count-- > 0) processes.at(worker).objects[std::to_string(++objects_made_)] = size;
  report_usage(worker);
}

void World::remove_objects(WorkerId worker) {
  for (const auto& [key, size] : std::exchange(processes.at(worker).objects, {})) {
    report_holders(key, size);
  }
  report_usage(worker);
}

void World::set_tasks(WorkerId worker, std::uint32_t tasks) {
  processes.at(worker).tasks = tasks;
  report_usage(worker);
}

void World::report_usage(WorkerId worker) {
  const Process& process = processes.at(worker);
  Usage usage{.worker = worker, .objects = process.objects.size(), .tasks = process.tasks};
  for (const auto& [key, size] : process.objects) usage.bytes += size;
  if (process.alive) tell(usage);
}

void World::preempt(const std::string& machine, Duration grace) {
  if (!deadlines_.emplace(machine, clock.now() + grace).second) return;
  leavers_.insert(machine);
  clock.after(grace, [this, machine] { cloud.destroy(machine); });
  if (const WorkerId worker = worker_on(machine)) tell(Noticed{worker, {"aws", grace, true}});
}

std::string World::why(const std::string& name) const {
  std::string text;
  for (const std::string& line : core->why(name)) text += line + "\n";
  return text;
}

std::size_t World::objects_alive() const {
  std::set<std::string> keys;
  for (const auto& [worker, process] : processes) {
    if (!process.alive) continue;
    for (const auto& [key, size] : process.objects) keys.insert(key);
  }
  return keys.size();
}

// A dead process is a holder until the core has given it up.
std::vector<WorkerId> World::holders_of(const std::string& key) const {
  std::vector<WorkerId> holders;
  for (const auto& [worker, process] : processes) {
    if (process.objects.contains(key)) holders.push_back(worker);
  }
  return holders;
}

void World::report_holders(const std::string& key, std::uint64_t size) {
  tell(CopiesReported{holders_of(key), {{key, 1, size}}});
}

void World::report_copies(WorkerId worker) {
  const Process process = processes.at(worker);
  if (!process.alive) return;
  for (const auto& [key, size] : process.objects) report_holders(key, size);
}

void World::obey(const SetState& command) {
  Process& process = processes.at(command.worker);
  process.leaving = command.state != WorkerState::running;
  if (process.leaving) leavers_.insert(process.machine);
  if (!process.leaving) leavers_.erase(process.machine);
}

void World::obey(const Sync& command) {
  report_copies(command.worker);
  if (processes.at(command.worker).alive) tell(Synced{command.id, command.worker});
}

void World::obey(const Probe& command) {
  tell(Probed{command.id, ProbeResult{.bulk = {kGB / 25, 1, 40ms}}});
}

void World::obey(const Send& command) {
  std::uint64_t bytes = 0;
  for (const ObjectRef& object : command.objects) {
    const auto& held = processes.at(command.from).objects;
    if (held.contains(object.key)) bytes += held.at(object.key);
  }
  clock.after(Duration(bytes), [this, command, run = run_] {
    Process& from = processes.at(command.from);
    Process& to = processes.at(command.to);
    if (run != run_ || aborted_.contains(command.id)) return;
    if (!from.alive || !to.alive) return tell(SendFailed{command.id, "connection lost"});
    for (const ObjectRef& object : command.objects) {
      const auto held = from.objects.find(object.key);
      if (held == from.objects.end()) return tell(SendFailed{command.id, "no such object"});
      to.objects.insert(*held);
      report_holders(object.key, held->second);
    }
    report_usage(command.to);
  });
}

void World::obey(const DropCopies& command) {
  for (const ObjectRef& object : command.objects) {
    const auto dropped = processes.at(command.worker).objects.extract(object.key);
    if (!dropped) continue;
    SLUICE_CHECK(!holders_of(object.key).empty());
    report_holders(object.key, dropped.mapped());
  }
  report_usage(command.worker);
}

void World::obey(const Release& command) {
  for (const auto& [key, size] : processes.at(command.worker).objects) {
    SLUICE_CHECK(holders_of(key).size() > 1);
  }
  end_process(command.worker);
}

void World::obey(const Note& command) {
  log.push_back(
      fmt::format("{:.2f} {}", to_seconds(clock.now().time_since_epoch()), command.message));
}

// The call takes effect at some moment between its start and its answer, restart or not.
template <typename Call>
void World::call_cloud(const Call& call) {
  const Duration half = cloud.faults.slowest_call / 2;
  clock.after(cloud.up_to(half), [this, call, half, run = run_] {
    clock.after(cloud.up_to(half), [this, run, answer = call()] {
      if (run == run_) tell(answer);
    });
  });
}

void World::obey(const Launch& command) {
  SLUICE_CHECK(journal_.contains(command.token));
  call_cloud([this, command] { return cloud.launch(command); });
}

void World::obey(const Terminate& command) {
  for (const auto& [worker, process] : processes) {
    // A worker that has only just started holds nothing, and is about to be refused.
    SLUICE_CHECK(process.machine != command.machine || !process.alive || process.objects.empty());
  }
  for (const WorkerStatus& worker : status().workers)
    SLUICE_CHECK(!is_same_machine(worker.machine, command.machine));
  told_to_terminate_.insert(command.machine);
  call_cloud([this, command] { return cloud.terminate(command); });
}

void World::obey(const ListMachines& command) {
  call_cloud([this, command] { return cloud.list(command); });
}

void World::obey(const RememberMachine& command) {
  journal_.erase(command.token);
  if (command.record) journal_[command.token] = *command.record;
}

}  // namespace sluice::core
