#pragma once

#include <vector>

#include "tests/simulation/invariants.h"
#include "tests/simulation/network.h"

namespace sluice::simulation {

class WorkerProcess;

// What surrounds each process.
struct World {
  World(std::uint64_t seed, bool verbose) : environment(seed, verbose) {}

  [[nodiscard]] TimePoint now() const { return environment.now(); }
  [[nodiscard]] WorkerProcess& worker_at(const Endpoint& address) const {
    return *workers.at(address.port - 1);
  }

  Environment environment;
  Network network{environment};
  History history{environment};
  Invariants invariants{environment, history};
  // Every worker that there has been. Its id, and the port that it listens on, count from 1.
  std::vector<WorkerProcess*> workers;
};

}  // namespace sluice::simulation
