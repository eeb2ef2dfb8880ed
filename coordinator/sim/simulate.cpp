#include "coordinator/sim/simulate.h"

#include "coordinator/core/core.h"
#include "coordinator/sim/world.h"

namespace sluice::sim {

Outcome simulate(const Scenario& scenario, const Narrator& narrator) {
  core::Core core({.policy = scenario.policy});
  World world(
      scenario, [&](const core::Event& event, TimePoint now) { return core.step(event, now); },
      narrator);
  Outcome outcome = world.run();
  outcome.status = core.status();
  return outcome;
}

}  // namespace sluice::sim
