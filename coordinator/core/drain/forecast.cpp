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

plan::Problem lone_leaver(const Policy& policy, Duration notice,
                          const std::vector<Prospect>& prospects) {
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
class LeftoverRoom {
 public:
  explicit LeftoverRoom(const View& view) {
    for (plan::Receiver receiver : make_problem(view).receivers) {
      const Member& member = view.members.at(receiver.id);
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

plan::Sender if_noticed(const View& view, const Member& member, double assumed_rate) {
  plan::Sender sender = as_sender(member.id, view.links.at(member.id), assumed_rate);
  give_notice(sender, member.grace.value_or(kLongestDuration), view.context.policy());
  if (member.bytes > 0) {
    const std::uint64_t objects = std::max(member.objects, std::uint64_t{1});
    sender.groups.push_back(
        {.bytes = member.bytes, .objects = objects, .smallest = member.bytes / objects});
  }
  return sender;
}

}  // namespace

// The plan answers only whether an amount can be saved, so the most is found by bisection.
std::uint64_t savable_bytes(const Policy& policy, Duration notice,
                            const std::vector<Prospect>& prospects) {
  plan::Problem problem = lone_leaver(policy, notice, prospects);
  std::uint64_t enough = 0;
  std::uint64_t too_many = 1;
  for (const Prospect& prospect : prospects) too_many += prospect.room / kForecastObjectBytes;
  while (too_many - enough > 1) {
    const std::uint64_t middle = enough + (too_many - enough) / 2;
    (saves_all(problem, middle) ? enough : too_many) = middle;
  }
  return enough * kForecastObjectBytes;
}

std::unordered_map<WorkerId, Forecast> forecast_each(const View& view) {
  const Policy& policy = view.context.policy();
  const LeftoverRoom leftover(view);
  const double assumed_rate = rate_to_assume(view.links);
  const auto is_forecast = [](const Member& member) { return !member.leaving && !member.parking; };

  std::unordered_map<WorkerId, Forecast> forecasts;
  for (const Member* member : view.members.all()) {
    if (!is_forecast(*member) || forecasts.contains(member->id)) continue;
    const std::vector<WorkerId> machine = view.members.on_same_machine(*member);
    plan::Problem problem{.receivers = leftover.without(machine),
                          .safety_factor = policy.safety_factor};
    for (const WorkerId id : machine) {
      const Member& leaver = view.members.at(id);
      if (is_forecast(leaver)) problem.senders.push_back(if_noticed(view, leaver, assumed_rate));
    }
    // The receivers' rates are capped already, and one of them is a sum.
    for (plan::Sender& sender : problem.senders) {
      sender.rate = std::min(sender.rate, policy.max_bandwidth.value_or(plan::kForever));
    }

    const plan::Plan plan = plan::make_plan(problem);
    for (std::size_t s = 0; s < problem.senders.size(); ++s) {
      const Member& leaver = view.members.at(problem.senders[s].id);
      forecasts[leaver.id] = {
          .notice_seconds = leaver.grace ? std::optional(to_seconds(*leaver.grace)) : std::nullopt,
          .estimated_seconds = plan.routes[s].estimate,
          .lost_bytes = std::min(plan.routes[s].short_bytes, leaver.bytes)};
    }
  }
  return forecasts;
}

}  // namespace sluice::core
