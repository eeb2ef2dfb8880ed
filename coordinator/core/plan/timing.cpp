// When each leaver must start. Each receiver's link is booked backward from the deadlines, so that
// leavers who share it queue up before their deadlines and not after.

#include <algorithm>
#include <numeric>
#include <tuple>

#include "coordinator/core/plan/plan.h"

namespace sluice::core::plan {
namespace {

double seconds_on(const Receiver& receiver, std::uint64_t bytes) {
  return static_cast<double>(bytes) / receiver.rate;
}

void find_latest_starts(const Problem& problem, Plan& plan) {
  const auto due = [&](std::size_t s) {
    return problem.senders[s].time_left - problem.senders[s].margin;
  };
  std::vector<std::size_t> latest_first(problem.senders.size());
  std::iota(latest_first.begin(), latest_first.end(), 0);
  std::ranges::sort(latest_first, std::greater{},
                    [&](std::size_t s) { return std::tuple{due(s), plan.routes[s].slack, s}; });

  std::vector<double> booked_from(problem.receivers.size(), kForever);
  for (const std::size_t s : latest_first) {
    const Sender& sender = problem.senders[s];
    Route& route = plan.routes[s];
    if (sender.time_left == kForever) continue;
    route.start_in = due(s) - sender.own_seconds() * problem.safety_factor;
    for (const Leg& leg : route.legs) {
      if (!leg.in_time) continue;
      double& from = booked_from[leg.receiver];
      from = std::min(from, due(s)) -
             seconds_on(problem.receivers[leg.receiver], leg.bytes) * problem.safety_factor;
      route.start_in = std::min(route.start_in, from - sender.latency * problem.safety_factor);
    }
  }
}

// A drain takes as long as the slower of its own link and its busiest receiver, counting all that
// is sent to that receiver now.
void estimate(const Problem& problem, Plan& plan) {
  std::vector<std::uint64_t> load(problem.receivers.size());
  const auto book = [&](const Route& route) {
    for (const Leg& leg : route.legs) load[leg.receiver] += leg.in_time ? leg.bytes : 0;
  };
  const auto set_estimate = [&](std::size_t s) {
    const Sender& sender = problem.senders[s];
    Route& route = plan.routes[s];
    route.estimate = sender.own_seconds();
    for (const Leg& leg : route.legs) {
      const double bookings = seconds_on(problem.receivers[leg.receiver], load[leg.receiver]);
      route.estimate = std::max(route.estimate, bookings + sender.latency);
    }
    route.estimate += sender.seconds_for(sender.optional_bytes, 0);
  };

  std::vector<std::size_t> sending_now;
  for (std::size_t s = 0; s < plan.routes.size(); ++s) {
    if (problem.senders[s].started || plan.routes[s].start_in <= 0) {
      sending_now.push_back(s);
      continue;
    }
    // A sender that is still holding gets its own turn on each receiver, so only its own bytes
    // count.
    book(plan.routes[s]);
    set_estimate(s);
    for (const Leg& leg : plan.routes[s].legs) load[leg.receiver] = 0;
  }
  for (const std::size_t s : sending_now) book(plan.routes[s]);
  for (const std::size_t s : sending_now) set_estimate(s);
}

}  // namespace

void time_starts(const Problem& problem, Plan& plan) {
  find_latest_starts(problem, plan);
  estimate(problem, plan);
}

}  // namespace sluice::core::plan
