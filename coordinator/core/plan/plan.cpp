#include "coordinator/core/plan/plan.h"

namespace sluice::core::plan {

std::uint64_t Sender::bytes() const {
  std::uint64_t total = bytes_in_flight;
  for (const Group& group : groups) total += group.bytes;
  return total;
}

double Sender::own_seconds() const {
  std::uint64_t objects = objects_in_flight;
  for (const Group& group : groups) objects += group.objects;
  return seconds_for(bytes(), objects) + latency;
}

Plan make_plan(const Problem& problem) {
  Plan plan;
  plan.reserved.resize(problem.receivers.size());
  plan.routes.reserve(problem.senders.size());
  for (const Sender& sender : problem.senders) {
    plan.routes.push_back({.slack = sender.time_left - sender.own_seconds()});
  }
  place(problem, plan);
  time_starts(problem, plan);
  return plan;
}

}  // namespace sluice::core::plan
