#include "coordinator/core/protect/protector.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "coordinator/core/drain/problem.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// Changes that come together share one run. The pause grows with the cost of a run.
constexpr Duration kPausePerMember = 100us;
constexpr Duration kShortestPause = 100ms;
constexpr Duration kLongestPause = 1s;
constexpr Duration kPauseWithoutChange = 500ms;

constexpr std::size_t kPathsAtOnce = 2;
constexpr std::size_t kMostPaths = 8;

// The probes of a join are too short to get past a token bucket. A worker whose need rests on its
// rate gets a longer probe once it holds this much, and again whenever its link has long been idle.
constexpr std::uint64_t kBytesWorthMeasuring = 16U << 20U;
constexpr std::uint64_t kProbeBytes = 8U << 20U;
constexpr Duration kProbeLength = 1s;
constexpr Duration kLongestWaitForProbe = 5s;
constexpr Duration kMeasureEvery = 1min;
constexpr Duration kPauseWithoutProbe = 5s;
constexpr double kShareOfRateForPartner = 0.7;

constexpr Duration kTellAgainAfter = 10min;

}  // namespace

std::optional<TimePoint> Protector::wake_at() const {
  if (!copies_.protects()) return {};
  const Duration pause = std::clamp<Duration>(kPausePerMember * std::ssize(members_.all()),
                                              kShortestPause, kLongestPause);
  if (changes_seen_ != context_.changes()) return ran_at_ + pause;
  if (!run_again_at_) return {};
  return std::max(*run_again_at_, ran_at_ + pause);
}

void Protector::run() {
  ran_at_ = context_.now();
  changes_seen_ = context_.changes();
  run_again_at_.reset();
  const auto is_gone = [&](const auto& entry) { return members_.find(entry.first) == nullptr; };
  std::erase_if(measurements_, is_gone);
  std::erase_if(told_of_room_, is_gone);
  std::erase_if(told_of_immovables_, is_gone);

  const std::set<WorkerId> unmeasured = measure_links();
  const Needs needs = find_needs(view_);
  for (const WorkerId worker : needs.unlisted) copies_.list(worker);
  const SparePlan plan = plan_spares(view_, needs);
  assign_routes(plan, unmeasured);
  keep_leavers(plan);
  log_problems(plan);
  const bool drop_is_awaited = drops_.follow(needs, plan);

  // A receiver may be passed over only until its failures are forgotten.
  const auto has_backoff = [&](const SparePlan::Unplaced& one) {
    return std::ranges::any_of(
        view_.links.at(one.wanted->from->id).backoffs,
        [&](const auto& entry) { return entry.second.distrusted_until > ran_at_; });
  };
  // Drains move objects and give up reserved room without announcing a change.
  const auto has_reservation = [](const Member* one) { return one->reserved + one->planned > 0; };
  const bool follows_drains =
      !view_.drains.all().empty() || std::ranges::any_of(members_.all(), has_reservation);
  if (drop_is_awaited || follows_drains || !unmeasured.empty() || !plan.legs.empty() ||
      !sends_.is_idle() || std::ranges::any_of(plan.unplaced, has_backoff)) {
    run_again_by(ran_at_ + kPauseWithoutChange);
  }
}

std::set<WorkerId> Protector::measure_links() {
  std::set<WorkerId> unmeasured;
  if (context_.policy().protect != Protect::short_notice) return unmeasured;
  for (const Member* member : members_.all()) {
    if (!member->spot || !member->stays() || member->parking ||
        member->bytes < kBytesWorthMeasuring) {
      continue;
    }
    const Link& link = view_.links.at(member->id);
    Measurement& measurement =
        measurements_.try_emplace(member->id, Measurement{ran_at_}).first->second;
    if (link.sampled_at == kLongAgo && ran_at_ - measurement.due_since < kLongestWaitForProbe) {
      unmeasured.insert(member->id);
    }
    const TimePoint due_at = std::max(link.sampled_at, measurement.probed_at) + kMeasureEvery;
    if (due_at <= ran_at_ && probe(*member)) measurement.probed_at = ran_at_;
    run_again_by(std::max(due_at, ran_at_ + kPauseWithoutProbe));
  }
  return unmeasured;
}

bool Protector::probe(const Member& member) {
  if (!prober_.can_sample(member, Direction::out)) return false;
  const Member* partner = prober_.partner_for(member, Direction::out);
  if (partner == nullptr || partner->shares_machine_with(member) || partner->leaving ||
      partner->planned > 0) {
    return false;
  }
  // A slow partner would make a link that is known to be fast look slow.
  const Link& link = view_.links.at(member.id);
  const bool is_slow =
      view_.links.at(partner->id).in.rate() < link.out.rate() * kShareOfRateForPartner;
  if (is_slow && link.sampled_at != kLongAgo) return false;
  prober_.start(member.id, partner->id, kProbeLength, kProbeBytes);
  return true;
}

void Protector::assign_routes(const SparePlan& plan, const std::set<WorkerId>& unmeasured) {
  const double assumed_rate = plan.legs.empty() ? 0 : rate_to_assume(view_.links);
  std::map<WorkerId, SendTracker::Route> routes;
  for (const SparePlan::Leg& leg : plan.legs) {
    const WantedCopies& wanted = *leg.wanted;
    if (leg.waits || (unmeasured.contains(wanted.from->id) && !wanted.keeps_two)) continue;
    SendTracker::Route& route = routes[wanted.from->id];
    route.at_once = kPathsAtOnce;
    auto path = std::ranges::find_if(route.paths, [&](const SendTracker::Path& one) {
      return one.to == leg.to->id && one.purpose == wanted.purpose;
    });
    if (path == route.paths.end()) {
      if (route.paths.size() == kMostPaths) continue;
      const double rate = std::min(rate_of(view_.links.at(wanted.from->id).out, assumed_rate),
                                   rate_of(view_.links.at(leg.to->id).in, assumed_rate));
      path = route.paths.insert(path, {.to = leg.to->id, .rate = rate, .purpose = wanted.purpose});
    }
    path->shares.push_back({wanted.group, leg.bytes});
  }
  sends_.assign_spares(
      {std::make_move_iterator(routes.begin()), std::make_move_iterator(routes.end())});
}

// A leaver that has one of an object's two copies stays until that has been made again. Otherwise
// a rolling upgrade would leave each object with a single copy for a while.
void Protector::keep_leavers(const SparePlan& plan) {
  if (view_.drains.all().empty()) return;
  std::set<std::pair<WorkerId, GroupId>> planned;
  for (const SparePlan::Leg& leg : plan.legs) {
    if (!leg.wanted->is_against_wave) planned.emplace(leg.wanted->from->id, leg.wanted->group);
  }
  const auto is_awaited = [&](const CopySet* set) {
    if (set->immovable() ||
        (!set->key.keeps_two && context_.policy().protect != Protect::no_notice)) {
      return false;
    }
    // An object that is not safe yet may need a second copy once it is.
    const Location* primary = set->primary();
    if (primary == nullptr) return !set->is_safe();
    if (set->spare(context_.options()) != nullptr) return false;
    return !set->in_flight.empty() || std::ranges::any_of(set->waiting, [&](const auto& entry) {
      return planned.contains({primary->id, entry.first});
    });
  };
  for (const auto& [worker, drain] : view_.drains.all()) {
    members_.set_awaits_spares(worker, std::ranges::any_of(copies_.sets_on(worker), is_awaited));
  }
}

void Protector::log_problems(const SparePlan& plan) {
  const auto is_news = [&](std::map<WorkerId, TimePoint>& told, WorkerId worker) {
    TimePoint& told_at = told.try_emplace(worker, kLongAgo).first->second;
    if (ran_at_ - told_at < kTellAgainAfter) return false;
    told_at = ran_at_;
    return true;
  };
  std::map<WorkerId, std::uint64_t> unplaced;
  for (const auto& [wanted, bytes] : plan.unplaced) unplaced[wanted->from->id] += bytes;
  for (const auto& [worker, bytes] : unplaced) {
    if (!is_news(told_of_room_, worker)) continue;
    const std::string& name = members_.at(worker).name;
    context_.note(LogLevel::warning, {"unprotected", name},
                  fmt::format("{} has no spare copy of {}", name, format_size(bytes)),
                  why_no_room(view_, members_.at(worker)));
  }
  if (context_.policy().protect == Protect::off) return;
  for (const Member* member : members_.all()) {
    if (!member->stays()) continue;
    const std::vector<CopySet*>& sets = copies_.sets_on(member->id);
    const auto set = std::ranges::find_if(
        sets, [](const CopySet* one) { return one->immovable() && !one->key.new_until; });
    if (set == sets.end() || !is_news(told_of_immovables_, member->id)) continue;
    context_.note(LogLevel::warning, {"unprotected", member->name},
                  member->name + " cannot be protected in full", copies_.describe_immovable(**set));
  }
}

}  // namespace sluice::core
