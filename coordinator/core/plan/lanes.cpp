// Who sends now. Links are shared fairly among the flows on them, so the only way to let the most
// urgent leaver go first is to keep the others off its links while those are full.

#include <algorithm>
#include <tuple>

#include "coordinator/core/plan/plan.h"

namespace sluice::core::plan {
namespace {

constexpr std::size_t kMostLanesPerSender = 16;
// A lane that would get less of its path than this takes more from the others than it adds.
constexpr double kLeastShare = 0.1;
constexpr double kTrialFactor = 2;

struct Candidate {
  std::size_t sender = 0;
  Lane lane;
  bool in_time = true;
  bool irreplaceable = false;
};

// Parking and relays wait for the latest safe moment, if a replacement may yet make them needless.
bool held_back(const Problem& problem, const Sender& sender, const Route& route, const Leg& leg) {
  const Tier tier = problem.receivers[leg.receiver].tier;
  if (tier < Tier::parking || sender.desperate || route.start_in <= 0) return false;
  return problem.replacement_in.has_value();
}

std::vector<Candidate> candidates_of(const Problem& problem, const Plan& plan) {
  std::vector<Candidate> candidates;
  std::vector<std::size_t> slot(problem.receivers.size(), SIZE_MAX);
  for (std::size_t s = 0; s < problem.senders.size(); ++s) {
    const Sender& sender = problem.senders[s];
    if (!sender.started) continue;
    const std::size_t first = candidates.size();
    for (const Leg& leg : plan.routes[s].legs) {
      const Parcel& parcel = sender.parcels[leg.parcel];
      if (!parcel.lot || held_back(problem, sender, plan.routes[s], leg)) continue;
      std::size_t& index = slot[leg.receiver];
      if (index == SIZE_MAX || index < first) {
        index = candidates.size();
        candidates.push_back({s, {leg.receiver}, leg.in_time, !parcel.recompute_seconds});
      }
      candidates[index].lane.legs.push_back(leg);
    }
  }
  return candidates;
}

// Where objects have a cost, a sender cannot fill its link.
double payload_rate(const Sender& sender) {
  const double seconds = sender.own_seconds() - sender.latency;
  return seconds > 0 ? std::max(1.0, static_cast<double>(sender.bytes()) / seconds) : sender.rate;
}

}  // namespace

void open_lanes(const Problem& problem, Plan& plan) {
  std::vector<Candidate> candidates = candidates_of(problem, plan);
  const bool triage = std::ranges::any_of(
      plan.routes, [](const Route& route) { return route.short_bytes > route.homeless_bytes; });
  std::ranges::sort(candidates, {}, [&](const Candidate& candidate) {
    const Sender& sender = problem.senders[candidate.sender];
    const std::size_t r = candidate.lane.receiver;
    const double head_start = triage && candidate.irreplaceable ? sender.margin : 0;
    // Of one sender's receivers, the one with the most to do must not stand idle.
    const double backlog = static_cast<double>(plan.reserved[r]) / problem.receivers[r].rate;
    return std::tuple{
        sender.need,      !candidate.in_time, plan.routes[candidate.sender].slack - head_start,
        candidate.sender, -backlog,           r};
  });

  std::vector<double> rate;
  std::vector<double> free_out;
  for (const Sender& sender : problem.senders) {
    rate.push_back(payload_rate(sender));
    free_out.push_back(rate.back() * (sender.may_be_faster ? kTrialFactor : 1));
  }
  std::vector<double> free_in;
  free_in.reserve(problem.receivers.size());
  for (const Receiver& receiver : problem.receivers) {
    free_in.push_back(receiver.rate * (receiver.may_be_faster ? kTrialFactor : 1));
  }

  for (Candidate& candidate : candidates) {
    const std::size_t s = candidate.sender;
    const std::size_t r = candidate.lane.receiver;
    const double path = std::min(rate[s], problem.receivers[r].rate);
    const double share = std::min({path, free_out[s], free_in[r]});
    std::vector<Lane>& lanes = plan.routes[s].lanes;
    if (share < path * kLeastShare || lanes.size() == kMostLanesPerSender) continue;
    free_out[s] -= share;
    free_in[r] -= share;
    candidate.lane.rate = share;
    lanes.push_back(std::move(candidate.lane));
  }
}

}  // namespace sluice::core::plan
