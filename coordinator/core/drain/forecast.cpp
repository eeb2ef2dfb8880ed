#include "coordinator/core/drain/forecast.h"

#include <algorithm>

#include "coordinator/core/drain/drain.h"
#include "coordinator/core/drain/problem.h"
#include "coordinator/core/measure/link.h"
#include "coordinator/core/plan/plan.h"

namespace sluice::core {
namespace {

// So many receivers, the roomiest, are planned one by one. The rest count as a single one.
constexpr std::size_t kReceiversApart = 8;

void give_notice(plan::Sender& sender, Duration length, const Policy& policy) {
  const TimePoint now;
  Notices notices;
  notices.add({.time_left = length}, now);
  sender.need = plan::Need::forced;
  sender.time_left = to_seconds(length);
  sender.margin = to_seconds(margin_of(notices, policy));
}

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
  problem.senders.push_back({.id = 1,
                             .rate = own.out.rate(),
                             .object_seconds = own.object_seconds,
                             .latency = own.round_trip_seconds});
  give_notice(problem.senders.back(), notice, policy);
  cap_rates(problem, policy);
  return problem;
}

bool saves_all(plan::Problem& problem, std::uint64_t objects) {
  problem.senders.front().groups = {{.group = 0,
                                     .bytes = objects * kForecastObjectBytes,
                                     .objects = objects,
                                     .smallest = kForecastObjectBytes}};
  const plan::Route route = plan::make_plan(problem).routes.front();
  return route.short_bytes == 0 && route.start_in >= 0;
}

// The room that open drains have left over, in every worker that stays.
class Vacancies {
 public:
  explicit Vacancies(const State& state) {
    for (plan::Receiver receiver : make_problem(state).receivers) {
      const Member& member = state.fleet.at(receiver.id);
      const std::uint64_t promised = member.reserved - std::min(member.reserved, member.incoming);
      receiver.room -= std::min(receiver.room, promised);
      if (receiver.tier != plan::Tier::relay && receiver.room > 0) by_room_.push_back(receiver);
    }
    std::ranges::sort(by_room_, std::greater{}, [](const plan::Receiver& receiver) {
      return std::pair{receiver.room, receiver.id};
    });
    for (const plan::Receiver& receiver : by_room_) {
      by_id_[receiver.id] = &receiver;
      all_.room += receiver.room;
      all_.rate += receiver.rate;
    }
  }

  // `leavers` is sorted.
  [[nodiscard]] std::vector<plan::Receiver> without(const std::vector<WorkerId>& leavers) const {
    plan::Receiver rest = all_;
    const auto leave_out = [&rest](const plan::Receiver& receiver) {
      rest.room -= receiver.room;
      rest.rate -= receiver.rate;
    };
    for (const WorkerId leaver : leavers) {
      if (const auto it = by_id_.find(leaver); it != by_id_.end()) leave_out(*it->second);
    }
    std::vector<plan::Receiver> receivers;
    for (const plan::Receiver& receiver : by_room_) {
      if (receivers.size() == kReceiversApart) break;
      if (std::ranges::binary_search(leavers, receiver.id)) continue;
      receivers.push_back(receiver);
      leave_out(receiver);
    }
    rest.memory = rest.room;
    if (rest.room > 0) receivers.push_back(rest);
    return receivers;
  }

 private:
  std::vector<plan::Receiver> by_room_;
  std::unordered_map<WorkerId, const plan::Receiver*> by_id_;
  plan::Receiver all_;
};

plan::Sender if_noticed(const Member& member, double assumed_rate, const Policy& policy) {
  plan::Sender sender = as_sender(member, assumed_rate);
  give_notice(sender, member.grace.value_or(kLongestDuration), policy);
  if (const Usage& usage = member.usage; usage.bytes > 0) {
    const std::uint64_t objects = std::max(usage.objects, std::uint64_t{1});
    sender.groups.push_back(
        {.bytes = usage.bytes, .objects = objects, .smallest = usage.bytes / objects});
  }
  return sender;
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

std::unordered_map<WorkerId, Forecast> forecast_each(const State& state) {
  const Policy& policy = state.options.policy;
  const Vacancies vacancies(state);
  const double assumed_rate = rate_to_assume(state.fleet);
  const auto exposed = [](const Member& member) { return !member.leaving && !member.parking; };

  std::unordered_map<WorkerId, Forecast> forecasts;
  for (const Member* member : state.fleet.roster()) {
    if (!exposed(*member) || forecasts.contains(member->id)) continue;
    const std::vector<WorkerId> machine = state.fleet.on_same_machine(*member);
    plan::Problem problem{.receivers = vacancies.without(machine),
                          .safety_factor = policy.safety_factor};
    for (const WorkerId id : machine) {
      const Member& mate = state.fleet.at(id);
      if (exposed(mate)) problem.senders.push_back(if_noticed(mate, assumed_rate, policy));
    }
    // The receivers' rates are capped already, and one of them is a sum.
    for (plan::Sender& sender : problem.senders) {
      sender.rate = std::min(sender.rate, policy.max_bandwidth.value_or(plan::kForever));
    }

    const plan::Plan plan = plan::make_plan(problem);
    for (std::size_t s = 0; s < problem.senders.size(); ++s) {
      const Member& mate = state.fleet.at(problem.senders[s].id);
      forecasts[mate.id] = {
          .notice_seconds = mate.grace ? std::optional(to_seconds(*mate.grace)) : std::nullopt,
          .estimated_seconds = plan.routes[s].estimate,
          .lost_bytes = std::min(plan.routes[s].short_bytes, mate.usage.bytes)};
    }
  }
  return forecasts;
}

}  // namespace sluice::core
