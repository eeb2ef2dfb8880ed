#pragma once

#include "coordinator/core/drain/drains.h"
#include "coordinator/core/members/expected.h"
#include "coordinator/core/members/leases.h"
#include "coordinator/core/objects/losses.h"

namespace sluice::core {

// Read access to the parts, for code that derives something from several of them.
struct View {
  const Context& context;
  const Members& members;
  const ExpectedWorkers& expected;
  const Leases& leases;
  const Links& links;
  const KnownCopies& copies;
  const SendTracker& sends;
  const Reports& reports;
  const Drains& drains;
  const Losses& losses;
};

}  // namespace sluice::core
