// Seeded runs against a provider that is slow, fails, lies and lists stale data. The World checks
// the counts, the max and each termination as it goes.

#include <algorithm>
#include <cstdlib>

#include <gmock/gmock.h>

#include "base/check.h"
#include "base/text.h"
#include "tests/coordinator/machines/world.h"

namespace sluice::core {
namespace {

constexpr std::uint32_t kMax = 6;
constexpr Duration kStorm = 15min;

void disturb(World& world, std::mt19937_64& random) {
  const std::vector<std::string> alive = world.cloud.alive();
  const std::string machine = alive.empty() ? "" : alive[random() % alive.size()];
  const WorkerId worker = world.worker_on(machine);
  const auto count = static_cast<std::uint32_t>(random() % (kMax + 3));
  const std::uint64_t dice = random() % 20;

  if (dice < 4) return world.tell(Scaled{count});
  if (dice < 6) return world.tell(Demanded{count, 2});
  if (dice < 7) return world.restart(world.cloud.up_to(30s));
  if (dice < 8) return static_cast<void>(world.cloud.supply["spot"] = static_cast<int>(count));
  if (machine.empty()) return;
  if (dice < 10) return world.preempt(machine, 30s + world.cloud.up_to(90s));
  if (dice < 11) return world.cloud.destroy(machine);
  if (worker == 0 || world.processes.at(worker).leaving) return;
  if (dice < 12) return static_cast<void>(world.processes.at(worker).alive = false);
  if (dice < 13) return world.tell(RiskHinted{worker});
  if (dice < 16) return world.set_tasks(worker, count % 2);
  world.store(worker, static_cast<int>(count), kGB / 4);
}

void run_storm(World& world, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto sometimes = [&] {
    return random() % 2 == 0 ? 0 : 0.05 * static_cast<double>(random() % 8);
  };
  world.cloud.faults = {.launch_fails = sometimes(),
                        .launch_answer_is_lost = sometimes(),
                        .launch_lies = sometimes(),
                        .launch_is_throttled = sometimes(),
                        .never_boots = sometimes(),
                        .terminate_fails = sometimes(),
                        .terminate_lies = sometimes(),
                        .list_fails = sometimes(),
                        .staleness = world.cloud.up_to(14s),
                        .slowest_call = world.cloud.up_to(40s)};
  world.cloud.lists_tokens = random() % 2 == 0;
  if (seed % 3 == 0) world.cloud.id_prefix = "I-";
  world.own_id = to_lower;
  world.reuses_addresses = random() % 2 == 0;
  world.workers_per_machine = 1 + static_cast<int>(random() % 2);
  for (Duration time{}; time < kStorm; time += world.cloud.up_to(30s)) {
    world.run_until(time);
    world.boot = world.cloud.up_to(130s);
    if (seed % 4 == 1) world.identifies_after = world.cloud.up_to(100s);
    disturb(world, random);
  }
}

void settle(World& world) {
  world.run_until(kStorm + 2min);
  world.cloud.faults = {};
  world.boot = 10s;
  world.identifies_after.reset();
  world.tell(Demanded{0});
  for (auto& [worker, process] : world.processes) world.set_tasks(worker, 0);
  world.tell(Scaled{kMax});
  world.run_until(kStorm + 10min);
  SLUICE_CHECK(world.cloud.alive().size() == kMax && world.status().machines.running == kMax);

  const std::size_t objects = world.objects_alive();
  world.tell(Scaled{0});
  world.run_until(kStorm + 13min);
  SLUICE_CHECK(world.objects_alive() == objects);

  for (auto& [worker, process] : world.processes) {
    world.remove_objects(worker);
    world.set_tasks(worker, 0);
  }
  world.run_until(kStorm + 15min);
  const MachineCounts counts = world.status().machines;
  SLUICE_CHECK(world.cloud.alive().empty());
  SLUICE_CHECK(counts.pending + counts.running + counts.terminating == 0);
}

// SLUICE_SEEDS sets how many to run.
TEST(FleetChaos, KeepsTheRulesAndLeaksNothing) {
  const char* const wanted = std::getenv("SLUICE_SEEDS");
  const std::uint64_t seeds = wanted == nullptr ? 300 : std::stoull(wanted);
  for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
    World world({.max = kMax,
                 .idle_timeout = seed % 2 == 0 ? std::optional<Duration>(9min) : std::nullopt,
                 .boot_timeout = 2min,
                 .pools = {"spot", "on-demand"},
                 .fallback_after = 80s,
                 .hint_launches = 3},
                seed);
    try {
      run_storm(world, seed);
      settle(world);
    } catch (const std::exception& error) {
      std::string story;
      for (const std::string& line : world.log) story += line + "\n";
      FAIL() << story << world.why() << "seed " << seed << ": " << error.what();
    }
  }
}

}  // namespace
}  // namespace sluice::core
