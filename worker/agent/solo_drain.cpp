#include "worker/agent/solo_drain.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <unordered_set>
#include <utility>

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kTripBytes = std::uint64_t{8} << 20U;
constexpr std::size_t kTripObjects = 1024;
constexpr std::size_t kTripsPerPort = 2;
constexpr std::size_t kUnplannedPorts = 4;
// A peer that takes this long no longer keeps less preferred ones waiting.
constexpr Duration kSlowAfter = 2s;
constexpr Duration kRetryAfter = 1s;
constexpr int kMostDoublings = 4;

// A round asks every peer about every object, which a stranded leaver must not do all the time.
// Near the deadline it is worth it.
Duration retry_after(int futile_rounds, std::optional<TimePoint> deadline, TimePoint now) {
  const Duration pause = kRetryAfter * (1 << futile_rounds);
  if (!deadline || *deadline <= now) return pause;
  return std::clamp((*deadline - now) / 4, kRetryAfter, pause);
}

double worth(const ObjectInfo& object) {
  if (!object.recompute) return std::numeric_limits<double>::infinity();
  return to_seconds(*object.recompute) / static_cast<double>(object.size + 1);
}

}  // namespace

SoloDrain::Ticket SoloDrain::watch(const Endpoint& peer, const std::vector<ObjectRef>& objects) {
  auto& versions = watched_[++last_ticket_];
  for (const ObjectRef& object : objects) {
    versions.push_back(object.version);
    last_sent_to_[object.version] = peer;
  }
  return last_ticket_;
}

void SoloDrain::end_trip(Ticket ticket, std::optional<Errc> error) {
  if (const auto watched = watched_.extract(ticket); watched && error == Errc::unreachable) {
    for (const std::uint64_t version : watched.mapped()) last_sent_to_.erase(version);
  }
  if (!round_) return;
  const auto voyage = round_->voyages.extract(ticket);
  if (!voyage) return;
  Port& port = round_->ports[voyage.mapped().port];
  const Batch& batch = voyage.mapped().batch;
  --port.trips;
  if (!error) return;

  round_->quiet = false;
  if (error == Errc::not_found) return;  // erased here; the next round sees to the others
  if (error != Errc::no_room) {
    port.unreachable = true;
    put_back(batch);
    for (const Batch& unconfirmed : std::exchange(port.to_confirm, {})) put_back(unconfirmed);
  } else if (batch.size() == 1) {
    port.smallest_refused = std::min(port.smallest_refused, round_->objects[batch[0]].size);
    put_back(batch);
  } else {
    // Some may have fitted. Halving finds out which.
    const auto middle = batch.begin() + std::ssize(batch) / 2;
    port.to_confirm.emplace_front(middle, batch.end());
    port.to_confirm.emplace_front(batch.begin(), middle);
  }
}

bool SoloDrain::is_idle() const {
  return round_->voyages.empty() && std::ranges::all_of(round_->ports, [](const Port& port) {
           return port.to_confirm.empty();
         });
}

bool SoloDrain::needs_round(TimePoint now) const {
  if (!round_) return true;
  if (!is_idle()) return false;
  const bool stuck = !round_->waiting.empty() || round_->quiet || !watched_.empty();
  return !stuck || now >= round_->retry_at;
}

bool SoloDrain::all_saved() const {
  return round_ && round_->quiet && is_idle() && round_->waiting.empty();
}

void SoloDrain::abandon_round() { round_.reset(); }

void SoloDrain::forget_drain() {
  plan_.clear();
  last_sent_to_.clear();
}

void SoloDrain::begin_round(std::vector<ObjectInfo> objects, std::optional<TimePoint> deadline,
                            TimePoint now) {
  const std::size_t left = round_ ? round_->waiting.size() : 0;
  const bool in_vain = left > 0 && left >= round_->left_before;
  const int futile = in_vain ? std::min(round_->futile_before + 1, kMostDoublings) : 0;
  std::ranges::sort(objects, std::greater{}, worth);
  Round& round = round_.emplace(Round{.retry_at = now + retry_after(futile, deadline, now),
                                      .left_before = left,
                                      .futile_before = futile,
                                      .objects = std::move(objects)});
  for (const control::FallbackPeer& share : plan_) {
    round.ports[port_for(share.address)].planned_bytes += share.bytes;
  }
  for (const control::FallbackPeer& peer : peers_) {
    if (peer.parking && !deadline) continue;
    round.ports[port_for(peer.address)].otherwise =
        peer.parking ? Preference::parking : Preference::memory;
  }

  std::unordered_set<std::uint64_t> under_way;
  for (const auto& [ticket, versions] : watched_)
    under_way.insert(versions.begin(), versions.end());
  for (std::size_t i = 0; i < round.objects.size(); ++i) {
    const std::uint64_t version = round.objects[i].version;
    const auto sent = last_sent_to_.find(version);
    if (under_way.contains(version)) {
      round.quiet = false;
    } else if (sent == last_sent_to_.end()) {
      round.quiet = false;
      round.waiting.insert(round.waiting.end(), i);
    } else {
      std::deque<Batch>& batches = round.ports[port_for(sent->second)].to_confirm;
      if (batches.empty() || batches.back().size() == kTripObjects) batches.emplace_back();
      batches.back().push_back(i);
    }
  }
}

std::vector<SoloDrain::Trip> SoloDrain::next_trips(TimePoint now) {
  std::vector<Trip> trips;
  if (!round_) return trips;
  std::vector<Port>& ports = round_->ports;
  for (std::size_t p = 0; p < ports.size(); ++p) {
    for (auto& owed = ports[p].to_confirm; !owed.empty() && ports[p].trips < kTripsPerPort;) {
      trips.push_back(depart(p, std::move(owed.front()), now));
      owed.pop_front();
    }
  }

  for (const Preference level : {Preference::planned, Preference::memory, Preference::parking}) {
    std::size_t in_use = 0;
    for (std::size_t p = 0; p < ports.size(); ++p) {
      Port& port = ports[p];
      const auto is_open = [&] {
        return port.preference() == level && !port.unreachable && !port.exhausted;
      };
      while (is_open() && port.trips < kTripsPerPort) {
        if (Batch batch = load(port); !batch.empty()) trips.push_back(depart(p, batch, now));
      }
      if (is_open() && now - port.last_departure < kSlowAfter) ++in_use;
      if (level != Preference::planned && in_use == kUnplannedPorts) break;
    }
    if (in_use > 0) break;
  }
  return trips;
}

std::size_t SoloDrain::port_for(const Endpoint& address) {
  std::vector<Port>& ports = round_->ports;
  const std::size_t index = std::ranges::find(ports, address, &Port::address) - ports.begin();
  if (index == ports.size()) ports.push_back({.address = address});
  return index;
}

SoloDrain::Batch SoloDrain::load(Port& port) {
  const std::uint64_t limit =
      port.planned_bytes > 0 ? std::min(port.planned_bytes, kTripBytes) : kTripBytes;
  Batch batch;
  std::uint64_t bytes = 0;
  std::set<std::size_t>& waiting = round_->waiting;
  for (auto it = waiting.begin(); it != waiting.end();) {
    if (bytes >= limit || batch.size() == kTripObjects) break;
    const std::uint64_t size = round_->objects[*it].size;
    if (size >= port.smallest_refused) {
      ++it;
      continue;
    }
    batch.push_back(*it);
    bytes += size;
    it = waiting.erase(it);
  }
  port.planned_bytes -= std::min(port.planned_bytes, bytes);
  port.exhausted = batch.empty();
  return batch;
}

SoloDrain::Trip SoloDrain::depart(std::size_t port, Batch batch, TimePoint now) {
  Port& to = round_->ports[port];
  ++to.trips;
  to.last_departure = now;
  Trip trip{++last_ticket_, to.address};
  for (const std::size_t i : batch) {
    const ObjectInfo& object = round_->objects[i];
    trip.objects.push_back({object.key, object.version});
    last_sent_to_[object.version] = to.address;
  }
  round_->voyages[trip.ticket] = {port, std::move(batch)};
  return trip;
}

void SoloDrain::put_back(const Batch& batch) {
  for (const std::size_t i : batch) {
    round_->waiting.insert(i);
    last_sent_to_.erase(round_->objects[i].version);
  }
  for (Port& port : round_->ports) port.exhausted = false;
}

}  // namespace sluice::worker
