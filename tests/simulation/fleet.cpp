#include "tests/simulation/fleet.h"

#include <utility>

namespace sluice::simulation {

Fleet::Fleet(World& world, server::Options options, WorkerSpec launched)
    : world_(world), options_(std::move(options)) {
  cloud_.on_born = [this, launched = std::move(launched)](const std::string& machine) {
    WorkerSpec spec = launched;
    spec.name = "on-" + machine;
    spec.machine = machine;
    world_.environment.clock.after(world_.environment.dice.between(10ms, 1s),
                                   [this, spec] { start_worker(spec); });
  };
  cloud_.on_died = std::bind_front(&Fleet::power_off, this);
  coordinators_.emplace_back(world_, options_, disk_, cloud_);
}

WorkerProcess& Fleet::start_worker(WorkerSpec spec, const std::vector<ObjectInfo>& parked) {
  WorkerProcess& worker = workers_.emplace_back(world_, std::move(spec), parked);
  world_.network.is_off(worker.machine()) ? worker.kill() : worker.start();
  return worker;
}

void Fleet::restart_worker(WorkerProcess& worker, Duration down_for) {
  if (!worker.is_alive()) return;
  worker.kill();
  world_.environment.clock.after(down_for, [this, &worker] {
    start_worker(worker.spec(),
                 worker.spec().parking ? worker.objects() : std::vector<ObjectInfo>{});
  });
}

void Fleet::restart_coordinator(Duration down_for) {
  if (!coordinator().is_alive()) return;
  coordinator().crash();
  world_.environment.clock.after(
      down_for, [this] { coordinators_.emplace_back(world_, options_, disk_, cloud_); });
}

void Fleet::give_notice(WorkerProcess& worker, const Notice& notice,
                        std::optional<Duration> dies_in) {
  const WorkerHistory* history = world_.history.find(worker);
  if (!worker.is_alive() || history->notice) return;
  worker.notice(notice);
  if (!dies_in) return;
  world_.environment.clock.after(*dies_in, [this, &worker, history, at = world_.now()] {
    if (!history->notice || history->noticed_at != at) return;
    history->notice->whole_machine ? destroy_machine(worker.machine()) : worker.kill();
  });
}

void Fleet::withdraw_notice(WorkerProcess& worker) {
  const std::optional<Notice> notice = world_.history.find(worker)->notice;
  if (notice && worker.is_alive()) worker.withdraw(notice->source);
}

void Fleet::destroy_machine(const std::string& machine) {
  cloud_.instances.contains(machine) ? cloud_.destroy(machine) : power_off(machine);
}

void Fleet::power_off(const std::string& machine) {
  world_.environment.trace(machine, "is gone");
  world_.network.power_off(machine);
  for (WorkerProcess& worker : workers_) {
    if (worker.machine() == machine) worker.kill();
  }
}

}  // namespace sluice::simulation
