#pragma once

#include "coordinator/core/plan/plan.h"
#include "coordinator/core/view.h"

namespace sluice::core {

// The fleet as the planner sees it. The senders are the leavers, in the order of their ids, or else
// the parking workers of `unparking`.
[[nodiscard]] plan::Problem make_problem(const View& view,
                                         const std::vector<WorkerId>& unparking = {});

// What to assume of a link that has no measurement of its own.
[[nodiscard]] double rate_to_assume(const Links& links);
// The measured rate, if there is one.
[[nodiscard]] double rate_of(const RateEstimate& estimate, double otherwise);

// The rate to which the receiver's disk limits it, given whether the fleet has to spill.
[[nodiscard]] double disk_limit(const Member& receiver, bool spills);

// The worker's own link, with no deadline and no data yet.
[[nodiscard]] plan::Sender as_sender(WorkerId worker, const Link& link, double assumed_rate);

// Applies the policy's ceiling to every rate.
// A worker that has failed its check may still try the bucket, but no hold counts on that.
void distrust_unusable_bucket(plan::Sender& sender, const Members& members);

void cap_rates(plan::Problem& problem, const Policy& policy);

}  // namespace sluice::core
