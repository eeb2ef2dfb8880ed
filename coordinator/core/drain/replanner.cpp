#include "coordinator/core/drain/replanner.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "coordinator/core/drain/hold.h"
#include "coordinator/core/drain/problem.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPlanLasts = 500ms;
// Changes that come together share one plan. The pause grows with the cost of planning.
constexpr Duration kPausePerSender = 4ms;
constexpr Duration kPausePerMember = 20us;
constexpr Duration kLongestPause = 250ms;

// Where reservations are not enforced, a hold needs this much other room for each byte reserved.
constexpr double kSpareRoomNeeded = 0.25;

// The host hears of a changed gate only if the change is worth a message.
constexpr Duration kGateTimeStep = 250ms;

bool differ_much(std::uint64_t a, std::uint64_t b) {
  return std::max(a, b) - std::min(a, b) > std::max(a, b) / 8;
}

// Counts the room on all staying workers, not only the planned receivers: the next plan can use any
// of them.
bool has_unreserved_room(const Members& members, double bytes) {
  for (const Member* member : members.all()) {
    if (bytes <= 0) break;
    if (member->stays() && !member->parking) bytes -= static_cast<double>(member->unreserved);
  }
  return bytes <= 0;
}

// A leaver that hurries may use older workers beside its replacement, and moves that data on later.
SendPurpose purpose_of(const Drain& drain, const plan::Sender& sender,
                       const plan::Receiver& receiver) {
  if (sender.need == plan::Need::optional) return SendPurpose::move;
  const bool is_stopgap = sender.hurries && !drain.replacement.empty() &&
                          receiver.age >= sender.age && receiver.tier != plan::Tier::relay;
  return drain.phase == Phase::holding || is_stopgap ? SendPurpose::early_copy : SendPurpose::save;
}

std::string describe_unsafe(const UnsafeObjects& unsafe, const Outlook& outlook, double rate) {
  if (unsafe.objects == 0) {
    return unsafe.any_immovable ? "what it has unsafe cannot be moved now"
                                : "it has nothing unsafe";
  }
  return fmt::format("{} should take {}; it can send {}", format_size(unsafe.bytes),
                     format_duration(from_seconds(outlook.estimate.value_or(0))),
                     format_rate(rate));
}

}  // namespace

void Replanner::consider_as_replacement(WorkerId worker) {
  context_.request_plan();
  if (!drains_.all().empty()) newcomers_.push_back(worker);
}

void Replanner::repeat_for(WorkerId worker) {
  const Drain* drain = drains_.find(worker);
  if (drain == nullptr) return;
  Told& told = told_[drain->id];
  told = {.worker = worker,
          .start = told.start,
          .lack_of_room = told.lack_of_room,
          .safety = told.safety};
}

std::optional<TimePoint> Replanner::wake_at() const {
  const auto senders = std::ssize(drains_.all()) + std::ssize(unparker_.senders());
  // Only a plan frees the room and the links that the one before it took.
  if (senders == 0 && !room_is_reserved_ && !sends_.any_is_in_use() && sends_.is_idle()) return {};
  if (!context_.plan_is_requested()) return plan_expires_at_;
  const Duration pause = kPausePerSender * senders + kPausePerMember * std::ssize(members_.all());
  return std::min(plan_expires_at_, planned_at_ + std::min(pause, kLongestPause));
}

void Replanner::replan() {
  // Holds that are due end before the new plan, which could win a little more time only by giving
  // up the preferred receivers.
  for (const auto& [worker, drain] : drains_.all()) {
    if (drain.outlook.starts_at <= context_.now()) drains_.advance(worker);
  }

  plan::Problem problem = make_problem(view_, unparker_.senders());
  plan::Plan plan = plan::make_plan(problem);
  if (assign_replacements(problem, plan)) {
    problem = make_problem(view_);
    plan = plan::make_plan(problem);
  }
  reserve(problem, plan);
  // Only a hold needs the rates in advance, and a disk that is in use would measure too slow.
  if (problem.spills && !std::ranges::all_of(problem.senders, &plan::Sender::started))
    members_.request_spill_rates();

  std::uint64_t room_for_outputs = 0;
  for (const Member* member : members_.all()) {
    if (!member->stays()) continue;
    room_for_outputs += member->unreserved / std::max<std::size_t>(drains_.all().size(), 1);
  }
  planned_at_ = context_.now();
  plan_expires_at_ = planned_at_ + kPlanLasts;
  for (std::size_t s = 0; s < problem.senders.size(); ++s) {
    plan::Sender& sender = problem.senders[s];
    for (const auto& [peer, backoff] : view_.links.at(sender.id).backoffs) {
      if (backoff.retry_at > planned_at_) {
        plan_expires_at_ = std::min(plan_expires_at_, backoff.retry_at);
      }
    }
    const Drain* drain = drains_.find(sender.id);
    if (drain == nullptr) continue;
    drains_.follow_plan(sender.id, outlook_of(*drain, sender, problem, plan.routes[s]));
    plan_expires_at_ = std::min(plan_expires_at_, drains_.wake_at(*drain));
    const bool is_connected = !members_.at(sender.id).suspect();
    sender.started = is_connected && (drain->phase != Phase::holding || sender.hurries);
    if (!is_connected) continue;

    Told& told = told_.try_emplace(drain->id, Told{sender.id}).first->second;
    log_outlook(*drain, sender, told);
    if (context_.options().solo_drains) {
      told.fallback.update(context_, *drain, problem, plan.routes[s]);
    }
    set_gate(*drain, sender, room_for_outputs, told);
  }
  std::erase_if(told_, [&](const auto& entry) {
    const Drain* drain = drains_.find(entry.second.worker);
    return drain == nullptr || drain->id != entry.first;
  });
  plan::open_paths(problem, plan);
  assign_routes(problem, plan);
  evictor_.follow_plan(problem, plan);
  context_.plan_made();
}

// Returns whether any leaver has got one, which changes where its objects may go.
bool Replanner::assign_replacements(const plan::Problem& problem, const plan::Plan& plan) {
  bool any = false;
  for (const WorkerId id : std::exchange(newcomers_, {})) {
    const Member* newcomer = members_.find(id);
    if (context_.policy().hold != Hold::replacement || newcomer == nullptr || !newcomer->stays() ||
        newcomer->room() == 0) {
      continue;
    }
    const Drain* neediest = nullptr;
    double least_slack = plan::kForever;
    for (std::size_t s = 0; s < problem.senders.size(); ++s) {
      const Drain* drain = drains_.find(problem.senders[s].id);
      if (drain == nullptr || !drain->replacement.empty()) continue;
      // A leaver that is already waiting for room needs the replacement more than one that holds.
      const bool waits = drain->phase == Phase::holding || drain->outlook.bytes_without_room > 0;
      if (waits && plan.routes[s].slack < least_slack) {
        neediest = drain;
        least_slack = plan.routes[s].slack;
      }
    }
    if (neediest != nullptr) drains_.replace(neediest->worker, *newcomer);
    any |= neediest != nullptr;
  }
  return any;
}

// Parked objects are safe where they are, so writes need not leave room for them.
void Replanner::reserve(const plan::Problem& problem, const plan::Plan& plan) {
  room_is_reserved_ = false;
  std::vector<std::uint64_t> planned(problem.receivers.size());
  for (const plan::Route& route : plan.routes) {
    for (const plan::Leg& leg : route.legs) planned[leg.receiver] += leg.bytes;
  }
  std::size_t r = 0;
  for (const Member* member : members_.all()) {
    const bool receives = r < problem.receivers.size() && problem.receivers[r].id == member->id;
    if (receives && !drains_.all().empty()) {
      members_.reserve(member->id, problem.receivers[r].room, planned[r], plan.reserved[r]);
    } else {
      members_.reserve(member->id, member->room(), 0, 0);
    }
    r += receives ? 1 : 0;
    room_is_reserved_ |= member->reserved > 0 || member->planned > 0;
  }
}

Outlook Replanner::outlook_of(const Drain& drain, const plan::Sender& sender,
                              const plan::Problem& problem, const plan::Route& route) const {
  Outlook outlook{.planned_at = context_.now(),
                  .is_listed = drain.listed(),
                  .bytes_without_room = route.bytes_without_room,
                  .short_bytes = sender.need == plan::Need::optional ? 0 : route.short_bytes,
                  .seconds_to_spare = route.start_in};
  const auto is_real = [&](const plan::Leg& leg) {
    return sender.groups[leg.group].group.has_value();
  };
  outlook.early_copies_are_final =
      sender.optional_bytes == 0 &&
      (sender.need != plan::Need::optional ||
       (sender.objects_in_flight == 0 && std::ranges::none_of(route.legs, is_real)));
  if (view_.links.at(drain.worker).out.rate() > 0) outlook.estimate = route.estimate;
  if (drain.phase != Phase::holding) return outlook;

  outlook.starts_at = context_.now() + from_seconds(std::max(route.start_in, 0.0));
  std::vector<plan::Leg> legs = route.legs;
  std::ranges::sort(legs, std::greater{}, [](const plan::Leg& leg) {
    return std::tuple(leg.bytes, leg.group, leg.receiver);
  });
  std::set<WorkerId> receivers;
  for (const plan::Leg& leg : legs) {
    outlook.legs.push_back({problem.receivers[leg.receiver].id, sender.groups[leg.group].group});
    receivers.insert(outlook.legs.back().to);
  }

  double unguarded = 0;
  for (const WorkerId id : receivers) {
    const Member& receiver = members_.at(id);
    if (!receiver.honours_reservations) unguarded += static_cast<double>(receiver.reserved);
  }
  outlook.sample_is_under_way = sampler_.is_sampling(drain);
  outlook.is_being_measured = route.start_in <= 0 && sampler_.is_measuring(drain, outlook.legs);
  outlook.room_is_low =
      drain.listed() && !has_unreserved_room(members_, unguarded * kSpareRoomNeeded);
  return outlook;
}

void Replanner::log_outlook(const Drain& drain, const plan::Sender& sender, Told& told) {
  if (!drain.listed()) return;
  const std::string& name = members_.at(drain.worker).name;
  const Outlook& outlook = drain.outlook;
  if (outlook.bytes_without_room > 0 && !std::exchange(told.lack_of_room, true)) {
    const bool any_is_silent =
        !sender.backing_off.empty() || std::ranges::any_of(members_.all(), &Member::suspect);
    context_.note(
        LogLevel::warning, {"no_room", name, drain.id},
        fmt::format("{} has no room yet for {}", name, format_size(outlook.bytes_without_room)),
        any_is_silent ? "some workers cannot be reached" : "");
  }

  if (drain.phase != Phase::holding) return;
  const std::uint64_t copied = view_.sends.history(drain.worker).copied_early_bytes;
  if (copied > 0 && !drain.unsafe_since && drain.immovable_because.empty() &&
      !std::exchange(told.safety, true)) {
    context_.note(LogLevel::info, {"safe", name, drain.id}, name + " could go now without loss",
                  format_size(copied) + " have been copied early");
  }
  if (drain.unsafe_since && !is_measured(drain, view_.links.at(drain.worker))) return;
  const TimePoint now = context_.now();
  if (told.start &&
      *told.start - *outlook.starts_at <= std::max<Duration>(2s, (*told.start - now) / 8)) {
    return;
  }
  told.start = outlook.starts_at;
  context_.note(
      LogLevel::info, {"hold", name, drain.id},
      fmt::format("{} holds for up to {}", name, format_duration(*outlook.starts_at - now)),
      describe_unsafe(view_.copies.unsafe_on(drain.worker), outlook, sender.rate));
}

// New outputs may use half of what is left of the hold, and must be there in time to be sent.
void Replanner::set_gate(const Drain& drain, const plan::Sender& sender, std::uint64_t room,
                         Told& told) {
  if (!takes_work(drain, context_.policy())) {
    if (std::exchange(told.admits_until, {})) context_.issue(Admit{drain.worker, {.open = false}});
    return;
  }
  const double rate = sender.rate / context_.policy().safety_factor;
  const double hold_left = std::max(drain.outlook.seconds_to_spare, 0.0);
  const double bytes = std::min(static_cast<double>(room), rate * hold_left / 2);
  const Duration within =
      from_seconds(std::max(0.0, sender.time_left - sender.margin - bytes / rate));
  const auto output_bytes = static_cast<std::uint64_t>(bytes);

  const TimePoint until = context_.now() + within;
  if (told.admits_until && until >= *told.admits_until &&
      until - *told.admits_until < std::max(kGateTimeStep, within / 16) &&
      !differ_much(output_bytes, told.admits_bytes)) {
    return;
  }
  told.admits_until = until;
  told.admits_bytes = output_bytes;
  context_.issue(Admit{drain.worker, {.within = within, .output_bytes = output_bytes}});
}

void Replanner::assign_routes(const plan::Problem& problem, const plan::Plan& plan) {
  SendTracker::Routes routes;
  for (std::size_t s = 0; s < problem.senders.size(); ++s) {
    const plan::Sender& sender = problem.senders[s];
    SendTracker::Route route{.at_once = plan.routes[s].paths_at_once};
    const Drain* drain = drains_.find(sender.id);
    if (drain != nullptr) {
      route.drain = drain->id;
      route.deadline = drain->notices.deadline();
    }
    for (const plan::Path& planned : plan.routes[s].paths) {
      const plan::Receiver& receiver = problem.receivers[planned.receiver];
      SendTracker::Path path{receiver.id, planned.rate, receiver.tier >= plan::Tier::parking};
      if (drain != nullptr) path.purpose = purpose_of(*drain, sender, receiver);
      path.claims_link = sender.need == plan::Need::forced && !sender.hurries &&
                         plan.claimed_links.contains(receiver.id);
      for (const plan::Leg& leg : planned.legs) {
        path.shares.push_back({*sender.groups[leg.group].group, leg.bytes});
      }
      route.paths.push_back(std::move(path));
    }
    routes.emplace_back(sender.id, std::move(route));
  }
  sends_.assign(std::move(routes));
  sends_.abort_long_early_copies(plan.claimed_links);
}

}  // namespace sluice::core
