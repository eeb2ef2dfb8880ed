#include "coordinator/core/measure/prober.h"

#include <algorithm>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// Together, about 1% of the link.
constexpr Duration kProbeLength = 40ms;
constexpr Duration kProbeEvery = 4s;

constexpr Duration kProbeTimeout = 3s;
constexpr std::size_t kPartnersConsidered = 32;
// One slow partner must not make a fast link look slow.
constexpr std::size_t kPartnersPerWelcome = 3;
constexpr std::size_t kWelcomesPerRun = 256;

}  // namespace

void Prober::welcome(WorkerId worker) {
  welcomes_.push_back({worker, Direction::in});
  welcomes_.push_back({worker, Direction::out});
  may_start_more_ = true;
}

void Prober::finish(const Probed& probed) {
  const auto node = pending_.extract(probed.id);
  if (!node) return;
  const Pending& probe = node.mapped();
  senders_.erase(probe.from);
  receivers_.erase(probe.to);
  may_start_more_ = !welcomes_.empty();
  state_.plan_is_stale = true;

  Member* from = state_.fleet.find(probe.from);
  Member* to = state_.fleet.find(probe.to);
  if (from == nullptr || to == nullptr) return;
  if (!probed.result) {
    from->failed_to_reach(to->id, false, state_.now);
    state_.out.note(LogLevel::debug, {"probe_failed", from->name},
                    fmt::format("a probe from {} to {} failed", from->name, to->name));
    return;
  }
  from->backoffs.erase(to->id);
  const bool alone = !from->link.out.carries_data() && !to->link.in.carries_data();
  learn_from_probe(from->link, to->link, *probed.result, alone, state_.now);
}

void Prober::run() {
  while (!pending_.empty() && pending_.begin()->second.give_up_at <= state_.now) {
    const Pending probe = pending_.begin()->second;
    finish({pending_.begin()->first, {}});
    if (Member* from = state_.fleet.find(probe.from))
      from->failed_to_reach(probe.to, true, state_.now);
  }
  may_cross_ = !state_.drains.empty() && std::ranges::none_of(state_.drains, [](const auto& entry) {
    return entry.second.state == WorkerState::holding;
  });
  for (auto& [worker, drain] : state_.drains) {
    if (drain.state == WorkerState::holding) probe_for_hold(drain);
  }
  for (std::size_t n = std::min(welcomes_.size(), kWelcomesPerRun); n > 0; --n) {
    Welcome next = std::move(welcomes_.front());
    welcomes_.pop_front();
    if (!probe_newcomer(next)) welcomes_.push_back(std::move(next));
  }
  may_start_more_ = run_requested_ = false;
}

std::optional<TimePoint> Prober::wake_at() const {
  // While drains are open, every plan is followed by a run.
  if (run_requested_ || (may_start_more_ && state_.drains.empty())) return state_.now;
  if (pending_.empty()) return {};
  return pending_.begin()->second.give_up_at;
}

bool Prober::still_measuring(const Drain& drain) const {
  const RateEstimate& out = state_.fleet.at(drain.worker).link.out;
  const auto unknown = [&](WorkerId id) {
    return !drain.path_probed || untested(out, state_.fleet.at(id).link.in);
  };
  return senders_.contains(drain.worker) || std::ranges::any_of(drain.receivers, unknown);
}

bool Prober::idle(const Member& member, Direction direction) const {
  const bool sends = direction == Direction::out;
  // A probe the other way would delay this one's acknowledgements.
  if (!may_cross_ && (sends ? receivers_ : senders_).contains(member.id)) return false;
  return !(sends ? senders_ : receivers_).contains(member.id) &&
         !(sends ? member.link.out : member.link.in).carries_data();
}

// The fastest idle peer among a few, since a path shows no more than its slower end can do.
Member* Prober::partner_for(const Member& member, Direction direction,
                            const std::vector<WorkerId>& except) {
  const bool sends = direction == Direction::out;
  const auto preference = [&](const Member& peer) {
    // A peer on the same machine says nothing about the network.
    const bool remote = peer.machine.empty() || peer.machine != member.machine;
    return std::pair{remote, (sends ? peer.link.in : peer.link.out).rate()};
  };
  auto& members = state_.fleet.members();
  auto it = members.find(member.id);
  Member* best = nullptr;
  for (std::size_t n = std::min(members.size() - 1, kPartnersConsidered); n > 0; --n) {
    if (++it == members.end()) it = members.begin();
    Member& peer = it->second;
    if (std::ranges::find(except, peer.id) != except.end()) continue;
    const bool trusted =
        sends ? member.trusts(peer.id, state_.now) : peer.trusts(member.id, state_.now);
    if (!trusted || !idle(peer, sends ? Direction::in : Direction::out)) continue;
    if (best == nullptr || preference(peer) > preference(*best)) best = &peer;
  }
  return best;
}

void Prober::probe_for_hold(Drain& drain) {
  const Member& leaver = state_.fleet.at(drain.worker);
  if (!idle(leaver, Direction::out)) return;
  const RateEstimate& out = leaver.link.out;

  const Member* stalest = nullptr;
  for (const WorkerId id : drain.receivers) {
    const Member* receiver = state_.fleet.find(id);
    if (receiver == nullptr || !idle(*receiver, Direction::in) || !leaver.trusts(id, state_.now))
      continue;
    if (!std::exchange(drain.path_probed, true) || untested(out, receiver->link.in)) {
      return start(leaver.id, id);
    }
    if (stalest == nullptr || receiver->link.in.measured_at() < stalest->link.in.measured_at()) {
      stalest = receiver;
    }
  }

  const bool fresh = out.measured_at() > std::max(drain.noticed_at, state_.now - kProbeEvery);
  if (fresh && !out.doubted()) return;
  if (stalest == nullptr) stalest = partner_for(leaver, Direction::out);
  if (stalest != nullptr) start(leaver.id, stalest->id);
}

bool Prober::probe_newcomer(Welcome& welcome) {
  const Member* member = state_.fleet.find(welcome.worker);
  if (member == nullptr) return true;
  const bool sends = welcome.direction == Direction::out;
  // During a wave, leavers probe the paths that matter.
  const std::size_t wanted = state_.drains.empty() ? kPartnersPerWelcome : 0;
  const bool measured = (sends ? member->link.out : member->link.in).rate() > 0;
  const std::size_t peers = state_.fleet.members().size() - 1;
  if (welcome.tried.size() >= (measured ? std::min(wanted, peers) : kPartnersPerWelcome))
    return true;

  if (!idle(*member, welcome.direction)) return false;
  const Member* partner = partner_for(*member, welcome.direction, welcome.tried);
  if (partner == nullptr) return false;
  // Data that goes the other way delays the acknowledgements, and the low rate would stand in the
  // forecast until this worker's own notice.
  if (sends && (member->reserved > 0 || partner->link.out.carries_data())) return false;
  welcome.tried.push_back(partner->id);
  start(sends ? member->id : partner->id, sends ? partner->id : member->id);
  return false;
}

void Prober::start(WorkerId from, WorkerId to) {
  const CommandId id = state_.out.next_id();
  pending_[id] = {from, to, state_.now + kProbeTimeout};
  senders_.insert(from);
  receivers_.insert(to);
  state_.out.push(Probe{id, from, to, kProbeLength});
}

}  // namespace sluice::core
