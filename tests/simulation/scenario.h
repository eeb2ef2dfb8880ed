#pragma once

#include <cstdint>
#include <optional>

#include "tests/simulation/fleet.h"

namespace sluice::simulation {

// A random fleet, with random work, notices and faults.
class Scenario {
 public:
  explicit Scenario(World& world);

  // Returns once every fault is over and every deadline has passed.
  void play();
  [[nodiscard]] Fleet& fleet() { return fleet_; }

 private:
  [[nodiscard]] server::Options random_options();
  [[nodiscard]] WorkerSpec random_worker(std::string name, std::string machine);
  void start_workers();
  // Plans `count` calls of `action` at random times.
  void plan(std::uint64_t count, void (Scenario::*action)());

  void put_object();
  void use_fleet();
  void ask_worker_to_leave();
  void inject_fault();
  void inject_coordinator_fault();
  void inject_worker_fault();

  // Null if the choice has fallen on a worker that has ended, or that must stay.
  [[nodiscard]] WorkerProcess* random_victim();
  [[nodiscard]] std::vector<std::string> random_keys();
  // The run goes on for at least this long from now.
  Duration lasting(Duration length);

  World& world_;
  Dice& dice_ = world_.environment.dice;
  // With an anchor, which has room for everything and stays, every drain can succeed.
  bool has_anchor_ = dice_.chance(40);
  Fleet fleet_{world_, random_options(), random_worker("", "")};
  std::uint64_t tasks_ = 0;
  // A fault strikes just before the message at which this reaches zero.
  std::optional<std::uint64_t> messages_until_fault_;
  TimePoint ends_at_;
};

}  // namespace sluice::simulation
