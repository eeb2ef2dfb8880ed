#include "coordinator/core/drain/problem.h"

#include <algorithm>

namespace sluice::core {
namespace {

// Stands in until anything at all is measured. No hold rests on it.
constexpr double kGigabit = 125e6;
// Expected bytes have no objects yet, and are planned as if cut into this many.
constexpr std::uint64_t kExpectedObjects = 16;

double rate_of(const RateEstimate& estimate, double otherwise) {
  return estimate.rate() > 0 ? estimate.rate() : otherwise;
}

double intake_rate(const Member& member, double otherwise) {
  const double link = rate_of(member.link.in, otherwise);
  return member.disk_rate > 0 ? std::min(link, static_cast<double>(member.disk_rate)) : link;
}

void add_groups(plan::Sender& sender, const Drain& drain, const Usage& usage,
                const UnsafeObjects& stock) {
  sender.bytes_in_flight = stock.bytes;
  sender.objects_in_flight = stock.in_flight.size();
  for (const auto& [id, group] : stock.groups) {
    sender.bytes_in_flight -= group.bytes;
    // Triage needs the whole list, so nothing is sent before that is in.
    sender.groups.push_back({drain.listed ? std::optional(id) : std::nullopt, group.bytes,
                             group.records.size(), group.smallest, group.recompute_seconds});
  }
  if (!drain.listed && usage.bytes > stock.bytes) {
    const std::uint64_t objects = usage.objects - std::min(usage.objects, stock.objects);
    sender.groups.push_back({.bytes = usage.bytes - stock.bytes,
                             .objects = std::max(objects, kExpectedObjects),
                             .smallest = 1});
  }
  if (usage.task_output_bytes > 0) {
    sender.groups.push_back({.bytes = usage.task_output_bytes,
                             .objects = std::max(usage.tasks, 1U),
                             .smallest = 1,
                             .recompute_seconds = 0});
  }
}

plan::Sender sender_for(const State& state, const Drain& drain, double assumed_rate) {
  const Member& member = state.fleet.at(drain.worker);
  plan::Sender sender = as_sender(member, assumed_rate);
  sender.started = drain.state == WorkerState::draining;
  sender.uses_last_resort = drain.uses_last_resort;
  sender.may_be_faster = !member.link.out.proved_full(state.now);
  if (const auto deadline = drain.notices.deadline(); deadline && *deadline > state.now) {
    sender.need = plan::Need::forced;
    sender.time_left = to_seconds(*deadline - state.now);
    sender.margin = to_seconds(margin_of(drain.notices, state.options.policy));
  } else if (deadline) {
    sender.need = plan::Need::overdue;
  }
  add_groups(sender, drain, member.usage, state.copies.stock(member.id));
  sender.bytes_in_flight = member.link.out.still_to_carry(sender.bytes_in_flight, state.now);
  for (const auto& [peer, trouble] : member.backoffs) {
    if (trouble.retry_at > state.now) sender.backing_off.push_back(peer);
    if (trouble.distrusted_until > state.now) sender.distrusted.push_back(peer);
  }
  return sender;
}

plan::Tier tier_of(const Member& member, TimePoint oldest_notice) {
  if (member.leaving) return plan::Tier::relay;
  if (member.parking) return plan::Tier::parking;
  if (member.at_risk) return plan::Tier::at_risk;
  return member.joined_at > oldest_notice ? plan::Tier::fresh : plan::Tier::staying;
}

}  // namespace

// A measurement is only moments away, and a low guess would meanwhile turn data away from a new
// worker.
double rate_to_assume(const Members& fleet) {
  double fastest = 0;
  for (const Member* member : fleet.roster()) {
    fastest = std::max({fastest, member->link.out.rate(), member->link.in.rate()});
  }
  return fastest > 0 ? fastest : kGigabit;
}

plan::Sender as_sender(const Member& member, double assumed_rate) {
  return {.id = member.id,
          .need = plan::Need::voluntary,
          .rate = rate_of(member.link.out, assumed_rate),
          .object_seconds = member.link.object_seconds,
          .latency = member.link.round_trip_seconds};
}

plan::Problem make_problem(const State& state) {
  plan::Problem problem{.safety_factor = state.options.policy.safety_factor};
  if (const auto due = state.fleet.replacement_due(state.now)) {
    problem.replacement_in = std::max(0.0, to_seconds(*due - state.now));
  }
  const double assumed_rate = rate_to_assume(state.fleet);
  TimePoint oldest_notice = state.now;
  problem.senders.reserve(state.drains.size());
  for (const auto& [worker, drain] : state.drains) {
    problem.senders.push_back(sender_for(state, drain, assumed_rate));
    oldest_notice = std::min(oldest_notice, drain.noticed_at);
  }

  // Members and drains are both in the order of their ids.
  std::size_t leavers_seen = 0;
  problem.receivers.reserve(state.fleet.members().size());
  for (const Member* entry : state.fleet.roster()) {
    const Member& member = *entry;
    const std::size_t as_sender = member.leaving ? leavers_seen++ : 0;
    if (member.leaving && problem.senders[as_sender].need != plan::Need::forced) continue;
    problem.receivers.push_back(
        {.id = member.id,
         .tier = tier_of(member, oldest_notice),
         .memory = member.memory,
         .spill = member.spill,
         .room = member.free(),
         .bytes_in_flight = member.link.in.still_to_carry(member.incoming, state.now),
         .rate = intake_rate(member, assumed_rate),
         .may_be_faster = !member.link.in.proved_full(state.now),
         .as_sender = as_sender});
  }
  cap_rates(problem, state.options.policy);
  return problem;
}

void cap_rates(plan::Problem& problem, const Policy& policy) {
  if (!policy.max_bandwidth) return;
  const double ceiling = std::max(1.0, *policy.max_bandwidth);
  for (plan::Sender& sender : problem.senders) sender.rate = std::min(sender.rate, ceiling);
  for (plan::Receiver& end : problem.receivers) end.rate = std::min(end.rate, ceiling);
}

}  // namespace sluice::core
