// Decides which paths are used now. A link is shared fairly among the flows on it, so the most
// urgent leaver can only go first if the others are kept off its links while those are full.

#include <algorithm>
#include <tuple>

#include "coordinator/core/plan/plan.h"

namespace sluice::core::plan {
namespace {

constexpr std::size_t kMostPathsPerSender = 16;
// A path stays closed if it would get less than this share of its rate, because it would slow the
// others by more than it adds.
constexpr double kLeastShare = 0.1;
// A link that may be faster than it has proved is offered this many times its rate on top.
constexpr double kSenderTrial = 3;
constexpr double kReceiverTrial = 1;
// A sender should not run out of work before the next plan.
constexpr double kSecondsOfWork = 1;

struct Candidate {
  std::size_t sender = 0;
  Path path;
  bool in_time = true;
  bool irreplaceable = false;
  bool opened = false;
};

// Sends to parking and to relays wait for the latest safe moment while a replacement is expected,
// because the replacement may make them unnecessary.
bool held_back(const Problem& problem, const Sender& sender, const Route& route, const Leg& leg) {
  const Tier tier = problem.receivers[leg.receiver].tier;
  if (tier < Tier::parking || sender.uses_last_resort || route.start_in <= 0) return false;
  if (sender.hurries && tier == Tier::parking) return false;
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
      const Group& group = sender.groups[leg.group];
      if (!group.group || held_back(problem, sender, plan.routes[s], leg)) continue;
      std::size_t& index = slot[leg.receiver];
      if (index == SIZE_MAX || index < first) {
        index = candidates.size();
        candidates.push_back({s, {leg.receiver}, leg.in_time, !group.recompute_seconds});
      }
      candidates[index].path.legs.push_back(leg);
    }
  }
  return candidates;
}

// Returns the rate at which the sender moves payload. The cost of each object makes it lower than
// the rate of the link.
double payload_rate(const Sender& sender) {
  const double seconds = sender.own_seconds() - sender.latency;
  return seconds > 0 ? std::max(1.0, static_cast<double>(sender.bytes()) / seconds) : sender.rate;
}

std::vector<Candidate> most_urgent_first(const Problem& problem, const Plan& plan) {
  std::vector<Candidate> candidates = candidates_of(problem, plan);
  const bool triage = std::ranges::any_of(
      plan.routes, [](const Route& route) { return route.short_bytes > route.bytes_without_room; });
  // In triage, a leaver's recomputable objects must not make its irreplaceable ones seem urgent.
  std::vector<double> irreplaceable_slack;
  for (const Sender& sender : problem.senders) {
    double& slack = irreplaceable_slack.emplace_back(sender.time_left);
    for (const Group& group : sender.groups) {
      if (!group.recompute_seconds) slack -= sender.seconds_for(group.bytes, group.objects);
    }
  }
  std::ranges::sort(candidates, {}, [&](const Candidate& candidate) {
    const Sender& sender = problem.senders[candidate.sender];
    const std::size_t r = candidate.path.receiver;
    // Among one sender's receivers, the one with the largest backlog comes first, so that it is
    // never idle.
    const double backlog = static_cast<double>(plan.reserved[r]) / problem.receivers[r].rate;
    // A relay saves nothing until it passes the data on, which a hurrying sender cannot count on.
    const bool is_second_best =
        sender.hurries ? problem.receivers[r].tier == Tier::relay : !candidate.in_time;
    return std::tuple{sender.need,
                      is_second_best,
                      triage && !candidate.irreplaceable,
                      triage && candidate.irreplaceable ? irreplaceable_slack[candidate.sender]
                                                        : plan.routes[candidate.sender].slack,
                      candidate.sender,
                      -backlog,
                      r};
  });
  return candidates;
}

// Hands out the capacity of the links to the candidates, in their order.
class Links {
 public:
  Links(const Problem& problem, Plan& plan)
      : problem_(problem),
        plan_(plan),
        candidates_(most_urgent_first(problem, plan)),
        seconds_of_work_(problem.senders.size()) {
    for (const Sender& sender : problem.senders) rate_.push_back(payload_rate(sender));
    free_out_ = rate_;
    for (const Receiver& receiver : problem.receivers) {
      free_in_.push_back(receiver.is_bucket ? kForever : receiver.rate);
      if (receiver.link_is_claimed) plan.claimed_links.insert(receiver.id);
    }
  }

  void open_paths() {
    for (Candidate& candidate : candidates_) {
      const std::size_t s = candidate.sender;
      if (candidate.opened || plan_.routes[s].paths_at_once == kMostPathsPerSender) continue;
      if (gives_way(candidate)) continue;
      const double path = path_rate(candidate);
      const double share = std::min({path, free_out_[s], free_in_[candidate.path.receiver]});
      if (share < path * kLeastShare) continue;
      free_out_[s] -= share;
      ++plan_.routes[s].paths_at_once;
      open(candidate, share);
    }
  }

  void offer_more_to_senders() {
    for (std::size_t s = 0; s < rate_.size(); ++s) {
      if (problem_.senders[s].may_be_faster) free_out_[s] += rate_[s] * kSenderTrial;
    }
  }

  void offer_more_to_receivers() {
    for (std::size_t r = 0; r < free_in_.size(); ++r) {
      const Receiver& receiver = problem_.receivers[r];
      if (receiver.may_be_faster) free_in_[r] += receiver.rate * kReceiverTrial;
    }
  }

  void add_queued_paths() {
    for (Candidate& candidate : candidates_) {
      if (candidate.opened || seconds_of_work_[candidate.sender] >= kSecondsOfWork) continue;
      const double path = path_rate(candidate);
      if (free_in_[candidate.path.receiver] >= path && !gives_way(candidate)) open(candidate, path);
    }
  }

 private:
  [[nodiscard]] double path_rate(const Candidate& candidate) const {
    return std::min(rate_[candidate.sender], problem_.receivers[candidate.path.receiver].rate);
  }

  [[nodiscard]] bool gives_way(const Candidate& candidate) const {
    return problem_.senders[candidate.sender].hurries &&
           plan_.routes[candidate.sender].start_in > 0 &&
           plan_.claimed_links.contains(problem_.receivers[candidate.path.receiver].id);
  }

  void open(Candidate& candidate, double share) {
    const Sender& sender = problem_.senders[candidate.sender];
    const Receiver& receiver = problem_.receivers[candidate.path.receiver];
    // Beside one other flow, the sender would get only half of the link.
    if (sender.need == Need::forced && !sender.hurries && !receiver.is_bucket &&
        share > receiver.rate / 2) {
      plan_.claimed_links.insert(receiver.id);
    }
    for (const Leg& leg : candidate.path.legs) {
      seconds_of_work_[candidate.sender] +=
          static_cast<double>(leg.bytes) / rate_[candidate.sender];
    }
    free_in_[candidate.path.receiver] -= share;
    candidate.opened = true;
    candidate.path.rate = share;
    plan_.routes[candidate.sender].paths.push_back(std::move(candidate.path));
  }

  const Problem& problem_;
  Plan& plan_;
  std::vector<Candidate> candidates_;
  std::vector<double> seconds_of_work_;
  std::vector<double> rate_;
  std::vector<double> free_out_;
  std::vector<double> free_in_;
};

}  // namespace

void open_paths(const Problem& problem, Plan& plan) {
  Links links(problem, plan);
  links.open_paths();
  // Capacity beyond the measured rates is offered only after every sender has had a turn. Receivers
  // come last, because overloading one can slow another leaver.
  links.offer_more_to_senders();
  links.open_paths();
  links.offer_more_to_receivers();
  links.open_paths();
  links.add_queued_paths();
}

}  // namespace sluice::core::plan
