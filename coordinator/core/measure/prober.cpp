#include "coordinator/core/measure/prober.h"

#include <algorithm>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kProbeLength = 200ms;
// A new worker's four probes stay below 4 MiB, with their headers.
constexpr std::uint64_t kProbeBytes = 768U << 10U;
constexpr Duration kProbeTimeout = 3s;
constexpr std::size_t kPartnersConsidered = 32;
// One slow partner must not make a fast link look slow.
constexpr std::size_t kPartnersPerNewcomer = 2;
constexpr std::size_t kNewcomersPerRun = 256;

// The sender serialises one object while it sends another, so the slower of the two sets the rate.
ProbeResult with_sender_costs(const Probed& event) {
  ProbeResult result = *event.result;
  const double serialising = event.seconds_per_byte * static_cast<double>(result.bulk.bytes);
  result.bulk.elapsed = std::max(result.bulk.elapsed, from_seconds(serialising));
  if (event.seconds_per_object > 0) result.small.objects = std::max(result.small.objects, {1});
  result.small.elapsed +=
      from_seconds(event.seconds_per_object * static_cast<double>(result.small.objects));
  return result;
}

}  // namespace

void Prober::measure_newcomer(WorkerId worker) {
  newcomers_.push_back({worker, Direction::in});
  newcomers_.push_back({worker, Direction::out});
  may_start_more_ = true;
}

void Prober::on(const Probed& event) {
  const auto node = pending_.extract(event.id);
  if (!node) return;
  const Pending& probe = node.mapped();
  release(probe);
  may_start_more_ = !newcomers_.empty();
  context_.request_plan();

  Link& from = links_.at(probe.from);
  Link& to = links_.at(probe.to);
  if (!event.result) {
    from.failed_to_reach(probe.to, context_.now() >= probe.give_up_at, context_.now());
    const std::string& name = view_.members.at(probe.from).name;
    return context_.note(
        LogLevel::debug, {"probe_failed", name},
        fmt::format("a probe from {} to {} failed", name, view_.members.at(probe.to).name));
  }
  from.backoffs.erase(probe.to);
  const bool alone = !from.out.carries_data() && !to.in.carries_data();
  const ProbeResult result = with_sender_costs(event);
  learn_from_probe(from, to, result, alone, context_.now());
  if (probe.is_for_hold) learn_from_transfer(from, to, result.bulk, alone, context_.now());
}

void Prober::cancel(WorkerId worker) {
  if (!senders_.contains(worker) && !receivers_.contains(worker)) return;
  std::erase_if(pending_, [&](const auto& entry) {
    const Pending& probe = entry.second;
    if (probe.from != worker && probe.to != worker) return false;
    release(probe);
    return true;
  });
  may_start_more_ = !newcomers_.empty();
}

void Prober::release(const Pending& probe) {
  senders_.extract(probe.from);
  receivers_.extract(probe.to);
  if (!probe.is_for_hold) return;
  in_hold_probes_.extract(probe.from);
  in_hold_probes_.extract(probe.to);
}

void Prober::run() {
  while (!pending_.empty() && pending_.begin()->second.give_up_at <= context_.now()) {
    on({pending_.begin()->first});
  }
  may_cross_ = !view_.drains.all().empty();
  for (const auto& [worker, drain] : view_.drains.all())
    may_cross_ &= drain.phase != Phase::holding;
  for (std::size_t n = std::min(newcomers_.size(), kNewcomersPerRun); n > 0; --n) {
    Newcomer next = std::move(newcomers_.front());
    newcomers_.pop_front();
    if (!probe_newcomer(next)) newcomers_.push_back(std::move(next));
  }
  may_start_more_ = run_requested_ = false;
}

std::optional<TimePoint> Prober::wake_at() const {
  // While drains are open, every plan is followed by a run.
  if (run_requested_ || (may_start_more_ && view_.drains.all().empty())) return context_.now();
  if (pending_.empty()) return {};
  return pending_.begin()->second.give_up_at;
}

bool Prober::can_sample(const Member& member, Direction direction) const {
  // Samples that overlap show how much the bucket takes from several senders.
  if (member.is_bucket() && direction == Direction::in) return !member.suspect();
  const Link& link = links_.at(member.id);
  return !member.suspect() && !in_hold_probes_.contains(member.id) &&
         !(direction == Direction::out ? link.out : link.in).carries_data();
}

bool Prober::is_idle(const Member& member, Direction direction) const {
  const bool sends = direction == Direction::out;
  // A probe the other way would delay this one's acknowledgements.
  if (!may_cross_ && (sends ? receivers_ : senders_).contains(member.id)) return false;
  const Link& link = links_.at(member.id);
  return !member.suspect() && !(sends ? senders_ : receivers_).contains(member.id) &&
         !(sends ? link.out : link.in).carries_data();
}

const Member* Prober::partner_for(const Member& member, Direction direction,
                                  const std::vector<WorkerId>& except) const {
  const bool sends = direction == Direction::out;
  const auto preference = [&](const Member& peer) {
    // A peer on the same machine says nothing about the network.
    const bool remote = !is_same_machine(peer.machine, member.machine);
    const Link& link = links_.at(peer.id);
    // A small probe of the bucket shows mostly its latency.
    return std::tuple{!peer.is_bucket(), remote, (sends ? link.in : link.out).rate()};
  };
  const auto members = view_.members.all();
  auto it = std::ranges::lower_bound(members, member.id, {}, &Member::id);
  const Member* best = nullptr;
  for (std::size_t n = std::min(members.size() - 1, kPartnersConsidered); n > 0; --n) {
    if (++it == members.end()) it = members.begin();
    const Member& peer = **it;
    if (std::ranges::find(except, peer.id) != except.end()) continue;
    if (peer.is_bucket() && !sends) continue;
    const auto [from, to] = sends ? std::pair(member.id, peer.id) : std::pair(peer.id, member.id);
    if (!links_.at(from).trusts(to, context_.now())) continue;
    if (!is_idle(peer, sends ? Direction::in : Direction::out)) continue;
    if (best == nullptr || preference(peer) > preference(*best)) best = &peer;
  }
  return best;
}

bool Prober::probe_newcomer(Newcomer& newcomer) {
  const Member* member = view_.members.find(newcomer.worker);
  if (member == nullptr) return true;
  const bool sends = newcomer.direction == Direction::out;
  // During a wave, leavers sample the paths that matter.
  const std::size_t wanted = view_.drains.all().empty() ? kPartnersPerNewcomer : 0;
  const Link& link = links_.at(member->id);
  const bool measured = (sends ? link.out : link.in).rate() > 0;
  const std::size_t peers =
      view_.members.all().size() - (view_.members.bucket() != nullptr ? 2 : 1);
  if (newcomer.tried.size() >= (measured ? std::min(wanted, peers) : kPartnersPerNewcomer)) {
    return true;
  }

  if (!is_idle(*member, newcomer.direction)) return false;
  const Member* partner = partner_for(*member, newcomer.direction, newcomer.tried);
  if (partner == nullptr || partner->is_bucket()) return false;
  // Data that goes the other way delays the acknowledgements, and the low rate would stand in the
  // forecast until this worker's own notice.
  if (sends && (member->reserved > 0 || links_.at(partner->id).out.carries_data())) return false;
  newcomer.tried.push_back(partner->id);
  start(sends ? member->id : partner->id, sends ? partner->id : member->id, kProbeLength,
        kProbeBytes);
  return false;
}

void Prober::start(WorkerId from, WorkerId to, Duration length, std::uint64_t most_bytes) {
  const CommandId id = context_.next_id();
  pending_[id] = {from, to, context_.now() + length + kProbeTimeout, most_bytes > kProbeBytes};
  senders_.insert(from);
  receivers_.insert(to);
  if (pending_[id].is_for_hold) in_hold_probes_.insert({from, to});
  context_.issue(Probe{id, from, to, length, most_bytes});
}

}  // namespace sluice::core
