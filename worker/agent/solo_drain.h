#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "transfer/rpc/messages.h"

namespace sluice::worker {

// Takes a leaver's objects to its peers when the coordinator is silent: first by the last plan,
// then to any peer that takes them. It does no I/O.
//
// It works in rounds. Each offers every object, to the peer that got it last if there is one, which
// costs no payload. The drain is over after a round in which those peers still had everything.
class SoloDrain {
 public:
  using Ticket = std::uint64_t;

  struct Trip {
    Ticket ticket = 0;
    Endpoint peer;
    std::vector<ObjectRef> objects;
  };

  void set_plan(std::vector<control::FallbackPeer> shares) { plan_ = std::move(shares); }
  void set_peers(std::vector<control::FallbackPeer> peers) { peers_ = std::move(peers); }

  // Follows a Send of the coordinator's, so that its objects are not sent twice.
  [[nodiscard]] Ticket watch(const Endpoint& peer, const std::vector<ObjectRef>& objects);
  void end_trip(Ticket ticket, std::optional<Errc> error);

  [[nodiscard]] bool needs_round(TimePoint now) const;
  // Only a leaver with a deadline parks.
  void begin_round(std::vector<ObjectInfo> objects, std::optional<TimePoint> deadline,
                   TimePoint now);
  // The trips to start now. Each must be ended, unless the round is abandoned.
  [[nodiscard]] std::vector<Trip> next_trips(TimePoint now);
  [[nodiscard]] bool all_saved() const;
  // The coordinator is back.
  void abandon_round();
  // The worker stays.
  void forget_drain();

 private:
  // Places in `Round::objects`.
  using Batch = std::vector<std::size_t>;
  enum class Preference { planned, memory, parking, never };

  struct Port {
    Endpoint address;
    std::uint64_t planned_bytes = 0;
    Preference otherwise = Preference::never;
    // What it is thought to have already.
    std::deque<Batch> to_confirm;
    std::uint64_t smallest_refused = UINT64_MAX;
    std::size_t trips = 0;
    TimePoint last_departure;
    bool unreachable = false;
    // Nothing that waits is small enough for it.
    bool exhausted = false;

    [[nodiscard]] Preference preference() const {
      return planned_bytes > 0 ? Preference::planned : otherwise;
    }
  };

  struct Voyage {
    std::size_t port = 0;
    Batch batch;
  };

  struct Round {
    // If it gets stuck, the next round begins no sooner.
    TimePoint retry_at;
    // What the rounds before it could not place, and how many in a row did no better.
    std::size_t left_before = 0;
    int futile_before = 0;
    std::vector<ObjectInfo> objects;  // the most valuable first
    std::set<std::size_t> waiting;
    std::vector<Port> ports;
    std::map<Ticket, Voyage> voyages;
    // It has found every object where it was thought to be.
    bool quiet = true;
  };

  [[nodiscard]] bool is_idle() const;
  std::size_t port_for(const Endpoint& address);
  [[nodiscard]] Batch load(Port& port);
  Trip depart(std::size_t port, Batch batch, TimePoint now);
  void put_back(const Batch& batch);

  std::vector<control::FallbackPeer> plan_;
  std::vector<control::FallbackPeer> peers_;
  Ticket last_ticket_ = 0;
  // The versions in each of the coordinator's Sends that is under way.
  std::map<Ticket, std::vector<std::uint64_t>> watched_;
  std::unordered_map<std::uint64_t, Endpoint> last_sent_to_;
  std::optional<Round> round_;
};

}  // namespace sluice::worker
