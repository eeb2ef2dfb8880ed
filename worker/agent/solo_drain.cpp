#include "worker/agent/solo_drain.h"

#include <algorithm>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/machine_id.h"
#include "base/triage.h"

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kBytesPerSend = std::uint64_t{8} << 20U;
constexpr std::size_t kObjectsPerSend = 1024;
constexpr std::size_t kSendsPerReceiver = 2;
constexpr std::size_t kMostSendsToBucket = 16;
constexpr std::size_t kUnplannedReceivers = 4;
constexpr std::size_t kMostInheritedPeers = 128;
// A peer that takes this long no longer keeps less preferred ones waiting.
constexpr Duration kSlowAfter = 2s;
constexpr Duration kRetryAfter = 1s;
constexpr int kMostDoublings = 4;

// A round asks every peer about every object, so a leaver that finds no room backs off. It asks
// more often again as its deadline comes near.
Duration retry_after(int futile_rounds, std::optional<TimePoint> deadline, TimePoint now) {
  const Duration pause = kRetryAfter * (1 << futile_rounds);
  if (!deadline || *deadline <= now) return pause;
  return std::clamp((*deadline - now) / 4, kRetryAfter, pause);
}

// The version and the key break ties, so that the order does not depend on how the store lists its
// objects.
std::tuple<double, std::uint64_t, std::string_view> triage_order(const ObjectInfo& object) {
  std::optional<double> recompute_seconds;
  if (object.recompute) recompute_seconds = to_seconds(*object.recompute);
  return {-worth(recompute_seconds, static_cast<double>(object.size)), object.version, object.key};
}

}  // namespace

// A bucket needs many connections. Their number grows only as sends end, because all that is in
// flight on a slow link would be lost together.
bool SoloDrain::Receiver::has_window() const {
  const std::size_t most = is_bucket ? kMostSendsToBucket : kSendsPerReceiver;
  return pending_sends < std::min(kSendsPerReceiver + completed_sends, most);
}

void SoloDrain::inherit_peers() {
  std::erase_if(inherited_peers_, [&](const control::FallbackPeer& peer) {
    return std::ranges::count(peers_, peer.address, &control::FallbackPeer::address) > 0;
  });
  inherited_peers_.insert(inherited_peers_.begin(), peers_.begin(), peers_.end());
  inherited_peers_.resize(std::min(inherited_peers_.size(), kMostInheritedPeers));
}

void SoloDrain::avoid_machine(const std::string& machine) {
  if (std::exchange(avoided_machine_, machine) != machine) abandon_round();
}

SoloDrain::SendNumber SoloDrain::watch(const Endpoint& peer,
                                       const std::vector<ObjectRef>& objects) {
  watched_[++last_number_] = objects;
  history_.add(objects, peer);
  return last_number_;
}

void SoloDrain::end_send(SendNumber number, std::optional<Errc> error) {
  if (const auto watched = watched_.extract(number); watched && error == Errc::unreachable) {
    history_.add(watched.mapped(), std::nullopt);
  }
  if (!round_) return;
  const auto send = round_->pending.extract(number);
  if (!send) return;
  Receiver& receiver = round_->receivers[send.mapped().receiver];
  const Batch& batch = send.mapped().batch;
  --receiver.pending_sends;
  if (!error) {
    ++receiver.completed_sends;
    for (const std::size_t i : batch) round_->delivered.insert(ref_of(round_->objects[i]));
    return;
  }

  round_->confirming = false;
  // An object was erased here. The next round offers the others again.
  if (error == Errc::not_found) return;
  if (error != Errc::no_room) {
    receiver.unreachable = true;
    requeue(batch);
    for (const Batch& unconfirmed : std::exchange(receiver.to_confirm, {})) requeue(unconfirmed);
  } else if (batch.size() == 1) {
    receiver.smallest_refused = std::min(receiver.smallest_refused, round_->objects[batch[0]].size);
    requeue(batch);
  } else {
    // Some of the objects may have fitted. Halving the batch finds out which.
    const auto middle = batch.begin() + std::ssize(batch) / 2;
    receiver.to_confirm.emplace_front(middle, batch.end());
    receiver.to_confirm.emplace_front(batch.begin(), middle);
  }
}

bool SoloDrain::needs_round(TimePoint now) const {
  if (!round_) return true;
  if (!round_has_ended()) return false;
  const bool should_pause = !round_->waiting.empty() || round_->confirming || !watched_.empty();
  return !should_pause || now >= round_->retry_at;
}

void SoloDrain::skip_pause() {
  if (round_) round_->retry_at = TimePoint::min();
}

void SoloDrain::begin_round(std::vector<ObjectInfo> objects, std::optional<TimePoint> deadline,
                            TimePoint now) {
  const Round previous = std::move(round_).value_or(Round{});
  const std::size_t unplaced = previous.waiting.size();
  const bool futile = unplaced > 0 && unplaced >= previous.unplaced_before;
  const int futile_rounds = futile ? std::min(previous.futile_rounds + 1, kMostDoublings) : 0;
  history_.move_into(last_sent_to_, objects);
  std::ranges::sort(objects, {}, triage_order);
  round_ = Round{.retry_at = now + retry_after(futile_rounds, deadline, now),
                 .unplaced_before = unplaced,
                 .futile_rounds = futile_rounds,
                 .objects = std::move(objects)};
  add_receivers(deadline.has_value());
  assign_objects(previous.delivered);
}

std::vector<SoloDrain::Send> SoloDrain::next_sends(TimePoint now) {
  std::vector<Send> sends;
  if (!round_) return sends;
  std::vector<Receiver>& receivers = round_->receivers;
  for (std::size_t r = 0; r < receivers.size(); ++r) {
    std::deque<Batch>& batches = receivers[r].to_confirm;
    while (!batches.empty() && receivers[r].has_window()) {
      sends.push_back(start_send(r, std::move(batches.front()), now));
      batches.pop_front();
    }
  }

  for (const Preference level : {Preference::planned, Preference::memory, Preference::parking}) {
    std::size_t in_use = 0;
    for (std::size_t r = 0; r < receivers.size(); ++r) {
      Receiver& receiver = receivers[r];
      const auto is_usable = [&] {
        return receiver.preference() == level && !receiver.unreachable && !receiver.exhausted;
      };
      while (is_usable() && receiver.has_window()) {
        Batch batch = take_batch(receiver);
        if (!batch.empty()) sends.push_back(start_send(r, std::move(batch), now));
      }
      if (is_usable() && now - receiver.last_send_at < kSlowAfter) ++in_use;
      if (level != Preference::planned && in_use == kUnplannedReceivers) break;
    }
    if (in_use > 0) break;
  }
  return sends;
}

bool SoloDrain::is_confirmed() const { return round_ && round_->confirming && round_has_ended(); }

bool SoloDrain::has_delivered(const std::vector<ObjectInfo>& objects) const {
  return round_ && std::ranges::all_of(objects, [this](const ObjectInfo& object) {
           return round_->delivered.contains(ref_of(object));
         });
}

void SoloDrain::forget_drain() {
  plan_.clear();
  history_ = {};
  last_sent_to_.clear();
}

// A round goes on while a receiver is untried, or the next would begin with the same failed one.
bool SoloDrain::round_has_ended() const {
  const auto is_done = [this](const Receiver& receiver) {
    const bool may_take_more = !round_->waiting.empty() && !receiver.unreachable &&
                               !receiver.exhausted && receiver.preference() != Preference::never;
    return receiver.to_confirm.empty() && !may_take_more;
  };
  return round_->pending.empty() && std::ranges::all_of(round_->receivers, is_done);
}

void SoloDrain::add_receivers(bool may_park) {
  for (const control::FallbackPeer& share : plan_) {
    round_->receivers[receiver_at(share.address)].planned_bytes += share.bytes;
  }
  for (const auto* peers : {&peers_, &inherited_peers_}) {
    for (const control::FallbackPeer& peer : *peers) {
      if (peer.parking && !may_park) continue;
      round_->receivers[receiver_at(peer.address)].unplanned =
          peer.parking ? Preference::parking : Preference::memory;
    }
  }
  for (const auto* peers : {&plan_, &peers_, &inherited_peers_}) {
    for (const control::FallbackPeer& peer : *peers) {
      if (peer.is_bucket) round_->receivers[receiver_at(peer.address)].is_bucket = true;
      if (!is_same_machine(peer.machine, avoided_machine_)) continue;
      round_->receivers[receiver_at(peer.address)].unreachable = true;
      std::erase_if(last_sent_to_, [&](const auto& entry) { return entry.second == peer.address; });
    }
  }
}

void SoloDrain::assign_objects(const std::unordered_set<ObjectRef>& delivered_before) {
  std::unordered_set<ObjectRef> under_way;
  for (const auto& [number, objects] : watched_) {
    under_way.insert(objects.begin(), objects.end());
  }
  Round& round = *round_;
  for (std::size_t i = 0; i < round.objects.size(); ++i) {
    const ObjectRef object = ref_of(round.objects[i]);
    const auto sent = last_sent_to_.find(object);
    if (under_way.contains(object)) {
      round.confirming = false;
    } else if (sent == last_sent_to_.end()) {
      round.confirming = false;
      round.waiting.insert(round.waiting.end(), i);
    } else {
      if (!delivered_before.contains(object)) round.confirming = false;
      std::deque<Batch>& batches = round.receivers[receiver_at(sent->second)].to_confirm;
      if (batches.empty() || batches.back().size() == kObjectsPerSend) batches.emplace_back();
      batches.back().push_back(i);
    }
  }
}

std::size_t SoloDrain::receiver_at(const Endpoint& address) {
  std::vector<Receiver>& receivers = round_->receivers;
  const std::size_t index =
      std::ranges::find(receivers, address, &Receiver::address) - receivers.begin();
  if (index == receivers.size()) receivers.push_back({.address = address});
  return index;
}

SoloDrain::Batch SoloDrain::take_batch(Receiver& receiver) {
  const std::uint64_t limit =
      receiver.planned_bytes > 0 ? std::min(receiver.planned_bytes, kBytesPerSend) : kBytesPerSend;
  Batch batch;
  std::uint64_t bytes = 0;
  std::set<std::size_t>& waiting = round_->waiting;
  for (auto it = waiting.begin(); it != waiting.end();) {
    if (bytes >= limit || batch.size() == kObjectsPerSend) break;
    const std::uint64_t size = round_->objects[*it].size;
    if (size >= receiver.smallest_refused) {
      ++it;
      continue;
    }
    batch.push_back(*it);
    bytes += size;
    it = waiting.erase(it);
  }
  receiver.planned_bytes -= std::min(receiver.planned_bytes, bytes);
  receiver.exhausted = batch.empty();
  return batch;
}

SoloDrain::Send SoloDrain::start_send(std::size_t receiver, Batch batch, TimePoint now) {
  Receiver& to = round_->receivers[receiver];
  ++to.pending_sends;
  to.last_send_at = now;
  Send send{.number = ++last_number_, .peer = to.address, .to_bucket = to.is_bucket};
  for (const std::size_t i : batch) {
    send.objects.push_back(ref_of(round_->objects[i]));
    last_sent_to_[send.objects.back()] = to.address;
  }
  round_->pending[send.number] = {receiver, std::move(batch)};
  return send;
}

void SoloDrain::requeue(const Batch& batch) {
  for (const std::size_t i : batch) {
    round_->waiting.insert(i);
    last_sent_to_.erase(ref_of(round_->objects[i]));
  }
  for (Receiver& receiver : round_->receivers) receiver.exhausted = false;
}

}  // namespace sluice::worker
