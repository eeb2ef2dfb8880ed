#pragma once

#include "coordinator/sim/outcome.h"
#include "coordinator/sim/scenario.h"

namespace sluice::waves {

// Runs the usual policy instead of Sluice's: wait for a fixed share of the notice, then send to
// the least loaded workers. It is given its best form: it knows every worker's room, never sends
// to one that has had a notice, keeps several batches in flight, and tries again after failures.
[[nodiscard]] sim::Totals run_rival(const sim::Scenario& scenario, double share_waited);

}  // namespace sluice::waves
