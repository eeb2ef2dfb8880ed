#include "coordinator/core/drain/problem.h"

#include <algorithm>

namespace sluice::core {
namespace {

// This rate stands in until anything at all is measured. No hold rests on it.
constexpr double kGigabit = 125e6;
// Expected bytes have no objects yet, and are planned as if cut into this many.
constexpr std::uint64_t kExpectedObjects = 16;

void add_groups(plan::Sender& sender, const Member& member, const KnownCopies& copies,
                bool listed) {
  std::map<GroupId, plan::Group> groups;
  std::uint64_t known_bytes = 0;
  std::uint64_t known_objects = 0;
  for (const CopySet* set : copies.sets_on(member.id)) {
    known_bytes += set->bytes;
    known_objects += set->objects;
    if ((sender.need == plan::Need::optional ? set->mover() : set->sender()) != &member) continue;
    sender.bytes_in_flight += set->bytes;
    sender.objects_in_flight += set->in_flight.size();
    for (const auto& [id, part] : set->waiting) {
      sender.bytes_in_flight -= part.bytes;
      plan::Group& group =
          groups.try_emplace(id, plan::Group{.smallest = UINT64_MAX}).first->second;
      // Triage needs the whole list, so nothing is sent before that is in.
      if (listed) group.group = id;
      group.bytes += part.bytes;
      group.objects += part.records.size();
      group.smallest = std::min(group.smallest, part.smallest);
      if (part.recompute_seconds) {
        group.recompute_seconds = group.recompute_seconds.value_or(0) + *part.recompute_seconds;
      }
    }
  }
  for (const auto& [id, group] : groups) sender.groups.push_back(group);

  if (!listed && member.bytes > known_bytes) {
    const std::uint64_t objects = member.objects - std::min(member.objects, known_objects);
    sender.groups.push_back({.bytes = member.bytes - known_bytes,
                             .objects = std::max(objects, kExpectedObjects),
                             .smallest = 1});
  }
  if (member.task_output_bytes > 0) {
    sender.groups.push_back({.bytes = member.task_output_bytes,
                             .objects = std::max(member.tasks, 1U),
                             .smallest = 1,
                             .recompute_seconds = 0});
  }
}

// `newest` is when the latest of the workers that stay joined.
plan::Sender sender_for(const View& view, const Member& member, const Drain* drain,
                        double assumed_rate, TimePoint newest) {
  const TimePoint now = view.context.now();
  const Link& link = view.links.at(member.id);
  plan::Sender sender = as_sender(member.id, link, assumed_rate);
  sender.started = drain == nullptr || drain->phase != Phase::holding;
  sender.uses_last_resort = view.sends.history(member.id).uses_last_resort;
  sender.may_be_faster = !link.out.proved_full(now);
  if (const auto deadline = drain == nullptr ? std::nullopt : drain->notices.deadline()) {
    sender.need = *deadline > now ? plan::Need::forced : plan::Need::overdue;
    if (*deadline > now) {
      sender.time_left = to_seconds(*deadline - now);
      sender.margin = to_seconds(margin_of(drain->notices, view.context.policy()));
      sender.hurries = copies_everything(*drain, view.context.policy());
      sender.age = to_seconds(now - member.new_after);
    }
  }
  if (sender.need == plan::Need::forced && newest > member.new_after && drain->listed()) {
    const UnsafeObjects unsafe = view.copies.unsafe_on(member.id);
    if (unsafe.any_waiting) {
      sender.optional_bytes = unsafe.movable_bytes;
    } else if (unsafe.any_may_move) {
      sender.need = plan::Need::optional;
      sender.hurries = false;
    }
  }
  add_groups(sender, member, view.copies, drain == nullptr || drain->listed());
  sender.bytes_in_flight = link.out.still_to_carry(sender.bytes_in_flight, now);
  for (const auto& [peer, backoff] : link.backoffs) {
    if (backoff.retry_at > now) sender.backing_off.push_back(peer);
    if (backoff.distrusted_until > now) sender.distrusted.push_back(peer);
  }
  distrust_unusable_bucket(sender, view.members);
  return sender;
}

plan::Tier tier_of(const Member& member, TimePoint oldest_notice) {
  if (member.leaving) return plan::Tier::relay;
  if (member.parking) return plan::Tier::parking;
  if (member.at_risk) return plan::Tier::at_risk;
  return member.joined_at > oldest_notice ? plan::Tier::fresh : plan::Tier::staying;
}

// Whether the leavers that wait have more to send than the memory of the workers that stay can
// take. Those that are sending already will measure the disks themselves.
bool must_spill(const View& view, const std::vector<plan::Sender>& senders) {
  std::uint64_t to_send = 0;
  for (const plan::Sender& sender : senders) {
    if (sender.hurries) continue;
    for (const plan::Group& group : sender.groups) to_send += group.bytes;
  }
  for (const Member* member : view.members.all()) {
    if (to_send == 0) break;
    if (!member->stays() || member->parking) continue;
    to_send -= std::min(to_send, member->room_in_memory() + view.copies.yielding_bytes(*member));
  }
  return to_send > 0;
}

// Senders are in the order of the drains, and receivers in the order of their ids.
void mark_replacements(const View& view, const std::map<WorkerId, SendTracker::Inflow>& inflows,
                       plan::Problem& problem) {
  for (std::size_t s = 0; s < view.drains.all().size(); ++s) {
    const std::string& name = view.drains.at(problem.senders[s].id).replacement;
    const Member* member = name.empty() ? nullptr : view.members.named(name);
    if (member == nullptr || !member->stays()) continue;
    const auto receiver =
        std::ranges::lower_bound(problem.receivers, member->id, {}, &plan::Receiver::id);
    problem.senders[s].replacement = receiver - problem.receivers.begin();
    receiver->early_bytes = inflows.contains(member->id) ? inflows.at(member->id).early_bytes : 0;
    for (const CopySet* set : view.copies.sets_on(member->id)) {
      if (set->is_early_on(*member) && !set->gives_way_on(*member, view.context.options())) {
        receiver->early_bytes += set->bytes;
      }
    }
  }
}

}  // namespace

// Samples go to memory, so they do not show how slow the disk is.
double disk_limit(const Member& receiver, bool spills) {
  const std::uint64_t rate = std::max(receiver.disk_rate, spills ? receiver.spill_rate : 0);
  return rate > 0 ? static_cast<double>(rate) : plan::kForever;
}

double rate_of(const RateEstimate& estimate, double otherwise) {
  return estimate.rate() > 0 ? estimate.rate() : otherwise;
}

// A measurement is only moments away, and a low guess would meanwhile turn data away from a new
// worker.
double rate_to_assume(const Links& links) {
  double fastest = 0;
  for (const auto& [worker, link] : links) {
    fastest = std::max({fastest, link.out.rate(), link.in.rate()});
  }
  return fastest > 0 ? fastest : kGigabit;
}

plan::Sender as_sender(WorkerId worker, const Link& link, double assumed_rate) {
  return {.id = worker,
          .need = plan::Need::voluntary,
          .rate = rate_of(link.out, assumed_rate),
          .object_seconds = link.object_seconds,
          .latency = link.most_startup_seconds()};
}

void distrust_unusable_bucket(plan::Sender& sender, const Members& members) {
  if (const Member* bucket = members.bucket()) {
    if (bucket->bucket_error.empty() && members.at(sender.id).bucket_error.empty()) return;
    sender.distrusted.push_back(bucket->id);
  }
}

plan::Problem make_problem(const View& view, const std::vector<WorkerId>& unparking) {
  const TimePoint now = view.context.now();
  plan::Problem problem{.safety_factor = view.context.policy().safety_factor};
  if (const auto due = view.expected.due(now)) {
    problem.replacement_in = std::max(0.0, to_seconds(*due - now));
  }
  const double assumed_rate = rate_to_assume(view.links);
  TimePoint newest = kLongAgo;
  for (const Member* member : view.members.all()) {
    if (member->stays() && !member->parking) newest = std::max(newest, member->joined_at);
  }
  TimePoint oldest_notice = now;
  problem.senders.reserve(view.drains.all().size());
  for (const auto& [id, drain] : view.drains.all()) {
    problem.senders.push_back(sender_for(view, view.members.at(id), &drain, assumed_rate, newest));
    oldest_notice = std::min(oldest_notice, drain.noticed_at);
  }
  for (const WorkerId id : unparking) {
    problem.senders.push_back(sender_for(view, view.members.at(id), nullptr, assumed_rate, newest));
  }

  // Members and drains are both in the order of their ids.
  std::size_t leavers_seen = 0;
  problem.spills = unparking.empty() && must_spill(view, problem.senders);
  const auto inflows = view.sends.inflow_by_receiver();
  problem.receivers.reserve(view.members.all().size());
  for (const Member* member : view.members.all()) {
    const std::size_t as_sender = member->leaving ? leavers_seen++ : 0;
    const bool may_relay = member->leaving && !member->suspect() &&
                           problem.senders[as_sender].time_left < plan::kForever &&
                           view.drains.at(member->id).listed();
    if (!member->stays() && !may_relay) continue;
    const auto inflow =
        inflows.contains(member->id) ? inflows.at(member->id) : SendTracker::Inflow{};
    const RateEstimate& in = view.links.at(member->id).in;
    // Spare copies give way to leavers, but not to parked objects.
    const std::uint64_t load = member->bytes + member->incoming -
                               (unparking.empty() ? view.copies.yielding_bytes(*member) : 0);
    const std::uint64_t in_flight = member->incoming - member->incoming_spares - inflow.early_bytes;
    // Parked objects would gain nothing by moving to a spill disk.
    problem.receivers.push_back(
        {.id = member->id,
         .tier = tier_of(*member, oldest_notice),
         .memory = member->memory,
         .spill = unparking.empty() ? member->spill : 0,
         .load = load,
         .room = unparking.empty() ? member->limit - std::min(member->limit, load)
                                   : member->room_in_memory(),
         .bytes_in_flight = in.still_to_carry(in_flight, now),
         .rate = std::min(rate_of(in, assumed_rate), disk_limit(*member, problem.spills)),
         .may_be_faster = !in.proved_full(now),
         .link_is_claimed = inflow.claims_link,
         .as_sender = as_sender,
         .age = to_seconds(now - member->joined_at),
         .is_bucket = member->is_bucket()});
  }
  mark_replacements(view, inflows, problem);
  cap_rates(problem, view.context.policy());
  return problem;
}

void cap_rates(plan::Problem& problem, const Policy& policy) {
  if (!policy.max_bandwidth) return;
  const double ceiling = std::max(1.0, *policy.max_bandwidth);
  for (plan::Sender& sender : problem.senders) sender.rate = std::min(sender.rate, ceiling);
  for (plan::Receiver& end : problem.receivers) end.rate = std::min(end.rate, ceiling);
}

}  // namespace sluice::core
