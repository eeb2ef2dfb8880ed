#pragma once

#include "tests/simulation/fleet.h"

namespace sluice::simulation {

// Lets a fleet that has no more faults come to rest, and then holds its directory and its reports
// against the ground truth. Throws if it does not come to rest, or if anything is untrue.
void check_the_end(Fleet& fleet);

}  // namespace sluice::simulation
