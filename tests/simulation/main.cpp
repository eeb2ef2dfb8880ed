// Runs the real server and agents through seeded random fleets, in virtual time, with connection
// resets, pauses, partitions, restarts, and a slow or full journal disk.
//
//   fleet_chaos [COUNT [FIRST_SEED]]     one seed alone also prints its timeline

#include "tests/simulation/final_checks.h"
#include "tests/simulation/scenario.h"
#include "tests/support/seeds.h"

int main(int argc, char** argv) {
  using namespace sluice::simulation;
  return sluice::run_seeds("fleet", {argv, argv + argc}, [](std::uint64_t seed, bool verbose) {
    World world(seed, verbose);
    Scenario scenario(world);
    scenario.play();
    check_the_end(scenario.fleet());
  });
}
