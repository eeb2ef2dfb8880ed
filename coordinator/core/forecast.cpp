#include "coordinator/core/forecast.h"

#include "coordinator/core/drain.h"
#include "coordinator/core/link.h"
#include "coordinator/core/plan/plan.h"
#include "coordinator/core/survey.h"

namespace sluice::core {
namespace {

plan::Problem pose(const Policy& policy, Duration notice, const std::vector<Prospect>& prospects) {
  const TimePoint now;
  plan::Problem problem{.safety_factor = policy.safety_factor};
  Link own;
  for (const Prospect& prospect : prospects) {
    Link peer;
    learn_from_probe(own, peer, prospect.path, true, now);
    problem.receivers.push_back({.id = problem.receivers.size() + 2,
                                 .memory = prospect.room,
                                 .room = prospect.room,
                                 .rate = peer.in.rate()});
  }
  Notices notices;
  notices.add({.time_left = notice}, now);
  problem.senders.push_back({.id = 1,
                             .time_left = to_seconds(notice),
                             .margin = to_seconds(notices.margin(policy)),
                             .rate = own.out.rate(),
                             .object_seconds = own.object_seconds,
                             .latency = own.round_trip_seconds});
  cap_rates(problem, policy);
  return problem;
}

bool saves_all(plan::Problem& problem, std::uint64_t objects) {
  problem.senders.front().parcels = {{.lot = 0,
                                      .bytes = objects * kForecastObjectBytes,
                                      .objects = objects,
                                      .smallest = kForecastObjectBytes}};
  const plan::Route route = plan::make_plan(problem).routes.front();
  return route.short_bytes == 0 && route.start_in >= 0;
}

}  // namespace

// The plan answers only whether an amount can be saved, so the most is found by bisection.
std::uint64_t savable_bytes(const Policy& policy, Duration notice,
                            const std::vector<Prospect>& prospects) {
  plan::Problem problem = pose(policy, notice, prospects);
  std::uint64_t enough = 0;
  std::uint64_t too_many = 1;
  for (const Prospect& prospect : prospects) too_many += prospect.room / kForecastObjectBytes;
  while (too_many - enough > 1) {
    const std::uint64_t middle = enough + (too_many - enough) / 2;
    (saves_all(problem, middle) ? enough : too_many) = middle;
  }
  return enough * kForecastObjectBytes;
}

}  // namespace sluice::core
