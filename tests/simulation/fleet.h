#pragma once

#include <deque>
#include <string>
#include <vector>

#include "tests/simulation/client.h"
#include "tests/simulation/coordinator_process.h"

namespace sluice::simulation {

// The machines and processes of one run, and what a platform or an operator can do to them.
class Fleet {
 public:
  // Each machine that the provider launches starts one worker like `launched`.
  Fleet(World& world, server::Options options, WorkerSpec launched);

  WorkerProcess& start_worker(WorkerSpec spec, const std::vector<ObjectInfo>& parked = {});
  // Kills the worker, and starts another under its name. A parking worker keeps its objects.
  void restart_worker(WorkerProcess& worker, Duration down_for);
  void restart_coordinator(Duration down_for);

  // The worker's machine is taken away after `dies_in`, unless the notice is withdrawn before.
  void give_notice(WorkerProcess& worker, const Notice& notice, std::optional<Duration> dies_in);
  void withdraw_notice(WorkerProcess& worker);
  void destroy_machine(const std::string& machine);

  [[nodiscard]] World& world() { return world_; }
  [[nodiscard]] const server::Options& options() const { return options_; }
  [[nodiscard]] Disk& disk() { return disk_; }
  [[nodiscard]] const core::Cloud& cloud() const { return cloud_; }
  [[nodiscard]] Client& client() { return client_; }
  [[nodiscard]] CoordinatorProcess& coordinator() { return coordinators_.back(); }

 private:
  void power_off(const std::string& machine);

  World& world_;
  server::Options options_;
  Disk disk_;
  core::Cloud cloud_{world_.environment.clock, world_.environment.dice.below(UINT64_MAX)};
  Client client_{world_};
  // Planned actions refer to processes that have ended, so all are kept.
  std::deque<CoordinatorProcess> coordinators_;
  std::deque<WorkerProcess> workers_;
};

}  // namespace sluice::simulation
