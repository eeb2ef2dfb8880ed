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
  LeftoverRoom(const View& view, bool spills) {
    for (plan::Receiver receiver : make_problem(view).receivers) {
      const Member& member = view.members.at(receiver.id);
      const std::uint64_t promised =
          member.reserved - std::min(member.reserved, member.incoming - member.incoming_spares);
      receiver.room -= std::min(receiver.room, promised);
      receiver.rate = std::min(receiver.rate, disk_limit(member, spills));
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

plan::Sender if_noticed(const View& view, const Exposure& exposure, double assumed_rate) {
  const Member& member = view.members.at(exposure.worker);
  const Policy& policy = view.context.policy();
  plan::Sender sender = as_sender(member.id, view.links.at(member.id), assumed_rate);
  distrust_unusable_bucket(sender, view.members);
  give_notice(sender, member.grace.value_or(kLongestDuration), policy);
  sender.rate = std::min(sender.rate, policy.max_bandwidth.value_or(plan::kForever));
  if (exposure.bytes > 0 && !member.hears_no_notice()) {
    const std::uint64_t objects = std::max(exposure.objects, std::uint64_t{1});
    sender.groups.push_back(
        {.bytes = exposure.bytes, .objects = objects, .smallest = exposure.bytes / objects});
  }
  return sender;
}

std::vector<Forecast> forecast(const View& view, const std::vector<Exposure>& wave,
                               std::vector<plan::Receiver> receivers, double assumed_rate) {
  plan::Problem problem{.receivers = std::move(receivers),
                        .safety_factor = view.context.policy().safety_factor};
  for (const Exposure& exposure : wave) {
    problem.senders.push_back(if_noticed(view, exposure, assumed_rate));
  }
  const plan::Plan plan = plan::make_plan(problem);
  std::vector<Forecast> forecasts;
  for (std::size_t s = 0; s < wave.size(); ++s) {
    const Member& leaver = view.members.at(wave[s].worker);
    const std::uint64_t short_bytes =
        leaver.hears_no_notice() ? UINT64_MAX : plan.routes[s].short_bytes;
    forecasts.push_back(
        {.notice_seconds = leaver.grace ? std::optional(to_seconds(*leaver.grace)) : std::nullopt,
         .estimated_seconds = plan.routes[s].estimate,
         .lost_bytes = std::min(short_bytes, wave[s].bytes)});
  }
  return forecasts;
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

std::vector<Forecast> forecast_wave(const View& view, const std::vector<Exposure>& wave) {
  std::vector<WorkerId> leavers;
  std::uint64_t bytes = 0;
  for (const Exposure& exposure : wave) {
    leavers.push_back(exposure.worker);
    bytes += exposure.bytes;
  }
  std::ranges::sort(leavers);
  std::uint64_t room_in_memory = 0;
  for (const Member* member : view.members.all()) {
    if (member->stays() && !member->parking && !std::ranges::binary_search(leavers, member->id)) {
      room_in_memory += member->room_in_memory() + view.copies.yielding_bytes(*member);
    }
  }
  const LeftoverRoom leftover(view, bytes > room_in_memory);
  return forecast(view, wave, leftover.without(leavers), rate_to_assume(view.links));
}

std::unordered_map<WorkerId, Forecast> forecast_each(const View& view) {
  const LeftoverRoom leftover(view, false);
  const double assumed_rate = rate_to_assume(view.links);
  const auto is_forecast = [](const Member& member) { return !member.leaving && !member.parking; };

  std::unordered_map<WorkerId, Forecast> forecasts;
  for (const Member* member : view.members.all()) {
    if (!is_forecast(*member) || forecasts.contains(member->id)) continue;
    const std::vector<WorkerId> machine = view.members.on_same_machine(*member);
    std::vector<Exposure> wave;
    for (const WorkerId id : machine) {
      const Member& leaver = view.members.at(id);
      if (!is_forecast(leaver)) continue;
      wave.push_back(view.copies.exposure(leaver));
      wave.back().bytes += leaver.checkpoint_bytes;
      if (leaver.checkpoint_bytes > 0) ++wave.back().objects;
    }
    const auto results = forecast(view, wave, leftover.without(machine), assumed_rate);
    for (std::size_t s = 0; s < wave.size(); ++s) forecasts[wave[s].worker] = results[s];
  }
  return forecasts;
}

}  // namespace sluice::core
