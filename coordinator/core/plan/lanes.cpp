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
// A sender should not run out of work before the next plan.
constexpr double kSecondsOfWork = 1;

struct Candidate {
  std::size_t sender = 0;
  Lane lane;
  bool in_time = true;
  bool irreplaceable = false;
  bool opened = false;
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
    // Of one sender's receivers, the one with the most to do must not stand idle.
    const double backlog = static_cast<double>(plan.reserved[r]) / problem.receivers[r].rate;
    return std::tuple{sender.need,
                      !candidate.in_time,
                      triage && !candidate.irreplaceable,
                      plan.routes[candidate.sender].slack,
                      candidate.sender,
                      -backlog,
                      r};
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

  std::vector<double> seconds_of_work(problem.senders.size());
  const auto open = [&](Candidate& candidate, double share) {
    for (const Leg& leg : candidate.lane.legs) {
      seconds_of_work[candidate.sender] += static_cast<double>(leg.bytes) / rate[candidate.sender];
    }
    free_in[candidate.lane.receiver] -= share;
    candidate.opened = true;
    candidate.lane.rate = share;
    plan.routes[candidate.sender].lanes.push_back(std::move(candidate.lane));
  };
  const auto path_rate = [&](const Candidate& candidate) {
    return std::min(rate[candidate.sender], problem.receivers[candidate.lane.receiver].rate);
  };

  for (Candidate& candidate : candidates) {
    const std::size_t s = candidate.sender;
    const double path = path_rate(candidate);
    const double share = std::min({path, free_out[s], free_in[candidate.lane.receiver]});
    if (share < path * kLeastShare || plan.routes[s].lanes_at_once == kMostLanesPerSender) continue;
    free_out[s] -= share;
    ++plan.routes[s].lanes_at_once;
    open(candidate, share);
  }
  for (Candidate& candidate : candidates) {
    if (candidate.opened || seconds_of_work[candidate.sender] >= kSecondsOfWork) continue;
    const double path = path_rate(candidate);
    if (free_in[candidate.lane.receiver] >= path) open(candidate, path);
  }
}

}  // namespace sluice::core::plan
