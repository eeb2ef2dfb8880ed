#include "coordinator/core/drain/replanner.h"

#include <algorithm>

#include "base/format.h"
#include "coordinator/core/drain/fallback.h"
#include "coordinator/core/drain/problem.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPlanLasts = 500ms;
// Changes that come together share one plan. The pause grows with the cost of planning.
constexpr Duration kPausePerDrain = 4ms;
constexpr Duration kPausePerMember = 20us;
constexpr Duration kLongestPause = 250ms;

// How long a hold may wait for its first measurement, and then for a better one.
constexpr Duration kFirstProbeWait = 2s;
constexpr Duration kSecondOpinionWait = 300ms;

// Where reservations are not enforced, a hold needs this much spare room for each byte reserved.
constexpr double kSpareRoomNeeded = 0.25;

// The host hears of a changed gate only if the change is worth a message.
constexpr Duration kGateTimeStep = 250ms;

bool differ_much(std::uint64_t a, std::uint64_t b) {
  return std::max(a, b) - std::min(a, b) > std::max(a, b) / 8;
}

// Anywhere, since a plan fills the receivers that it prefers, and the next can use others.
bool has_spare_room(const State& state, double bytes) {
  for (const Member* member : state.fleet.roster()) {
    if (bytes <= 0) break;
    if (!member->leaving && !member->parking) bytes -= static_cast<double>(member->spare);
  }
  return bytes <= 0;
}

bool start_is_news(const Drain& drain, TimePoint now) {
  if (!drain.announced_start) return true;
  const Duration earlier_by = *drain.announced_start - *drain.starts_at;
  return earlier_by > std::max<Duration>(2s, (*drain.announced_start - now) / 8);
}

}  // namespace

void Replanner::welcome(WorkerId worker) {
  if (state_.drains.empty()) return;
  newcomers_.push_back(worker);
  state_.plan_is_stale = true;
}

std::optional<TimePoint> Replanner::wake_at() const {
  if (state_.drains.empty() && !room_is_reserved_) return {};
  if (!state_.plan_is_stale) return plan_expires_at_;
  const auto drains = static_cast<Duration::rep>(state_.drains.size());
  const auto members = static_cast<Duration::rep>(state_.fleet.members().size());
  const Duration pause =
      std::min(kPausePerDrain * drains + kPausePerMember * members, kLongestPause);
  return std::min(plan_expires_at_, planned_at_ + pause);
}

void Replanner::replan() {
  end_holds_that_are_due();

  plan::Problem problem = make_problem(state_);
  plan::Plan plan = plan::make_plan(problem);
  reserve(problem, plan);
  free_leavers(problem, plan);

  std::uint64_t spare_room = 0;
  for (const Member* member : state_.fleet.roster()) {
    if (!member->leaving)
      spare_room += member->spare / std::max<std::size_t>(state_.drains.size(), 1);
  }
  for (std::size_t s = 0; s < problem.senders.size(); ++s) {
    Drain& drain = state_.drains.at(problem.senders[s].id);
    follow_route(drain, problem, plan.routes[s]);
    update_fallback(state_, drain, problem, plan.routes[s]);
    if (drain.state == WorkerState::holding) set_gate(drain, problem.senders[s], spare_room);
    problem.senders[s].started = drain.state == WorkerState::draining;
  }
  plan::open_paths(problem, plan);
  dispatch(problem, plan);

  planned_at_ = state_.now;
  plan_expires_at_ = state_.now + kPlanLasts;
  state_.plan_is_stale = false;
  for (auto& [worker, drain] : state_.drains) {
    drains_.advance(drain);
    plan_expires_at_ = std::min(plan_expires_at_, drains_.wake_at(drain));
    for (const auto& [peer, trouble] : state_.fleet.at(worker).backoffs) {
      if (trouble.retry_at > state_.now)
        plan_expires_at_ = std::min(plan_expires_at_, trouble.retry_at);
    }
  }
}

bool Replanner::measured(const Drain& drain) const {
  return state_.fleet.at(drain.worker).link.out.measured_at() > drain.noticed_at;
}

// A start cannot be taken back, so it waits a moment for a probe that may show it to be needless.
bool Replanner::awaits_probe(const Drain& drain) const {
  const Duration waited = state_.now - drain.noticed_at;
  const Duration length = drain.notices.deadline().value_or(state_.now) - drain.noticed_at;
  return waited < std::min(kSecondOpinionWait, length / 50) &&
         (!measured(drain) || prober_.still_measuring(drain));
}

// A worker that brings its notice along is returning to a restarted host, with its peers just
// behind.
bool Replanner::alone_for_good(const Drain& drain) const {
  const bool returning = drain.noticed_at - state_.fleet.at(drain.worker).joined_at < 250ms;
  return state_.fleet.members().size() == 1 && !returning;
}

// This comes before the new plan, which could win a little more time only by giving up the
// preferred receivers.
void Replanner::end_holds_that_are_due() {
  for (auto& [worker, drain] : state_.drains) {
    if (drain.state != WorkerState::holding) continue;
    const Duration length = *drain.notices.deadline() - drain.noticed_at;
    if (drain.starts_at && *drain.starts_at > planned_at_ && *drain.starts_at <= state_.now) {
      drains_.end_hold(drain, "the latest safe moment has come");
    } else if (!measured(drain) &&
               (alone_for_good(drain) ||
                state_.now - drain.noticed_at >= std::min(kFirstProbeWait, length / 5))) {
      drains_.end_hold(drain, "its link could not be measured, so no hold is safe");
    }
  }
}

void Replanner::free_leavers(const plan::Problem& problem, const plan::Plan& plan) {
  for (const WorkerId id : std::exchange(newcomers_, {})) {
    const Member* newcomer = state_.fleet.find(id);
    if (state_.options.policy.hold != Hold::replacement || newcomer == nullptr ||
        newcomer->leaving || newcomer->parking || newcomer->free() == 0) {
      continue;
    }
    Drain* freed = nullptr;
    double least_slack = plan::kForever;
    for (std::size_t s = 0; s < problem.senders.size(); ++s) {
      Drain& drain = state_.drains.at(problem.senders[s].id);
      // One that is already waiting for room needs the replacement more than one that holds.
      const bool waits = drain.state == WorkerState::holding || drain.bytes_without_room > 0;
      if (waits && !drain.replaced && plan.routes[s].slack < least_slack) {
        freed = &drain;
        least_slack = plan.routes[s].slack;
      }
    }
    if (freed == nullptr) return;
    freed->replaced = true;
    drains_.end_hold(*freed, newcomer->name + " has joined");
  }
}

void Replanner::reserve(const plan::Problem& problem, const plan::Plan& plan) {
  room_is_reserved_ = false;
  std::size_t r = 0;
  for (Member* entry : state_.fleet.roster()) {
    Member& member = *entry;
    const WorkerId id = member.id;
    const bool receives = r < problem.receivers.size() && problem.receivers[r].id == id;
    const std::uint64_t promised = receives ? plan.reserved[r++] : 0;
    const std::uint64_t reserved = promised + member.incoming;
    member.spare = member.free() - promised;
    room_is_reserved_ |= reserved > 0;
    if (std::exchange(member.reserved, reserved) != reserved)
      state_.out.push(Reserve{id, reserved});
  }
}

void Replanner::follow_route(Drain& drain, const plan::Problem& problem, const plan::Route& route) {
  const Member& leaver = state_.fleet.at(drain.worker);
  drain.bytes_without_room = route.bytes_without_room;
  if (!drain.first_byte_at && leaver.link.out.rate() > 0) drain.estimate = route.estimate;
  if (drain.listed && route.bytes_without_room > 0 && !std::exchange(drain.warned_short, true)) {
    state_.out.note(LogLevel::warning, {"no_room", leaver.name, drain.id},
                    fmt::format("{} has no room yet for {}", leaver.name,
                                format_size(route.bytes_without_room)));
  }
  if (drain.state != WorkerState::holding) return;

  drain.receivers.clear();
  double unguarded = 0;
  for (const plan::Leg& leg : route.legs)
    drain.receivers.push_back(problem.receivers[leg.receiver].id);
  std::ranges::sort(drain.receivers);
  drain.receivers.erase(std::ranges::unique(drain.receivers).begin(), drain.receivers.end());
  for (const WorkerId id : drain.receivers) {
    const Member& receiver = state_.fleet.at(id);
    if (!receiver.honours_reservations) unguarded += static_cast<double>(receiver.reserved);
  }

  drain.starts_at = state_.now + from_seconds(std::max(route.start_in, 0.0));
  if (route.start_in <= 0 && !awaits_probe(drain)) {
    drains_.end_hold(drain, "the latest safe moment has come");
  } else if (drain.listed && !has_spare_room(state_, unguarded * kSpareRoomNeeded)) {
    drains_.end_hold(drain, "room is running low, and cannot be reserved");
  } else if (drain.listed && measured(drain) && start_is_news(drain, state_.now)) {
    drain.announced_start = drain.starts_at;
    const double rate = std::min(leaver.link.out.rate(),
                                 state_.options.policy.max_bandwidth.value_or(plan::kForever));
    state_.out.note(LogLevel::info, {"hold", leaver.name, drain.id},
                    fmt::format("{} holds for up to {}", leaver.name,
                                format_duration(*drain.starts_at - state_.now)),
                    fmt::format("{} should take {}; it can send {}",
                                format_size(state_.copies.stock(drain.worker).bytes),
                                format_duration(from_seconds(route.estimate)), format_rate(rate)));
  }
}

// New outputs may use half of what is left of the hold, and must be there in time to be sent.
void Replanner::set_gate(Drain& drain, const plan::Sender& sender, std::uint64_t spare_room) {
  if (state_.options.policy.while_holding == WhileHolding::pause) return;
  const double rate = sender.rate / state_.options.policy.safety_factor;
  const double hold_left = to_seconds(*drain.starts_at - state_.now);
  const double bytes = std::min(static_cast<double>(spare_room), rate * hold_left / 2);
  const Duration within =
      from_seconds(std::max(0.0, sender.time_left - sender.margin - bytes / rate));
  const auto output_bytes = static_cast<std::uint64_t>(bytes);

  const TimePoint until = state_.now + within;
  if (drain.admits_until && until >= *drain.admits_until &&
      until - *drain.admits_until < std::max(kGateTimeStep, within / 16) &&
      !differ_much(output_bytes, drain.admits_bytes)) {
    return;
  }
  drain.admits_until = until;
  drain.admits_bytes = output_bytes;
  state_.out.push(Admit{drain.worker, {.within = within, .output_bytes = output_bytes}});
}

void Replanner::dispatch(const plan::Problem& problem, const plan::Plan& plan) {
  for (std::size_t s = 0; s < problem.senders.size(); ++s) {
    const plan::Sender& sender = problem.senders[s];
    std::vector<SendTracker::Path> paths;
    for (const plan::Path& planned : plan.routes[s].paths) {
      const plan::Receiver& receiver = problem.receivers[planned.receiver];
      SendTracker::Path path{receiver.id, planned.rate, receiver.tier >= plan::Tier::parking};
      for (const plan::Leg& leg : planned.legs) {
        path.orders.push_back({*sender.groups[leg.group].group, leg.bytes});
      }
      paths.push_back(std::move(path));
    }
    sends_.assign(sender.id, std::move(paths), plan.routes[s].paths_at_once);
  }
}

}  // namespace sluice::core
