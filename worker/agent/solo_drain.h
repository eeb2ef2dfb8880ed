#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_set>
#include <vector>

#include "transfer/rpc/messages.h"
#include "worker/agent/send_history.h"

namespace sluice::worker {

// Chooses the sends that take a leaver's objects to its peers when the coordinator is silent: first
// by the last plan, then to any peer that takes them.
//
// It works in rounds. Each offers every object, to the peer that got it last if there is one, which
// costs no payload. An object is confirmed once one peer has accepted it in two rounds in a row.
// One would not do: the peer may get a notice while the bytes arrive, and leave without them. A
// peer that accepts the second offer held the object while it had no notice, so its own drain
// covers it.
class SoloDrain {
 public:
  // Never 0.
  using SendNumber = std::uint64_t;

  struct Send {
    SendNumber number = 0;
    Endpoint peer;
    std::vector<ObjectRef> objects;
    bool to_bucket = false;
  };

  void set_plan(std::vector<control::FallbackPeer> shares) { plan_ = std::move(shares); }
  void set_peers(std::vector<control::FallbackPeer> peers) { peers_ = std::move(peers); }
  // A coordinator that has just started names only the workers that have returned so far, so the
  // peers known until now stay on as a second choice.
  void inherit_peers();
  void drop_inherited_peers() { inherited_peers_.clear(); }
  // The peers on this machine are about to go, though they may not know it. Empty for none.
  void avoid_machine(const std::string& machine);

  // Follows a Send of the coordinator's, so that its objects are not sent twice.
  [[nodiscard]] SendNumber watch(const Endpoint& peer, const std::vector<ObjectRef>& objects);
  // Ignores a number that it does not know.
  void end_send(SendNumber number, std::optional<Errc> error);

  [[nodiscard]] bool needs_round(TimePoint now) const;
  // Lets the next round begin as soon as this one ends, because the objects or the deadline have
  // changed.
  void skip_pause();
  // Only a leaver with a deadline parks.
  void begin_round(std::vector<ObjectInfo> objects, std::optional<TimePoint> deadline,
                   TimePoint now);
  // The sends to start now. Each must be ended, unless the round is abandoned.
  [[nodiscard]] std::vector<Send> next_sends(TimePoint now);

  // Whether the round has ended, and has confirmed each of its objects.
  [[nodiscard]] bool is_confirmed() const;
  // Whether peers have accepted all of these objects in this round.
  [[nodiscard]] bool has_delivered(const std::vector<ObjectInfo>& objects) const;

  void abandon_round() { round_.reset(); }
  void forget_object(const ObjectRef& object) { last_sent_to_.erase(object); }
  // Forgets the plan, and where objects were sent, because the worker stays.
  void forget_drain();

 private:
  // Indexes into `Round::objects`.
  using Batch = std::vector<std::size_t>;
  enum class Preference { planned, memory, parking, never };

  // A peer, as one round sees it.
  struct Receiver {
    Endpoint address;
    bool is_bucket = false;
    std::uint64_t planned_bytes = 0;
    // Its preference once its share of the plan is used up.
    Preference unplanned = Preference::never;
    // The objects that it may have already.
    std::deque<Batch> to_confirm;
    std::uint64_t smallest_refused = UINT64_MAX;
    std::size_t pending_sends = 0;
    std::size_t completed_sends = 0;
    TimePoint last_send_at;
    bool unreachable = false;
    // No waiting object is small enough for it.
    bool exhausted = false;

    [[nodiscard]] bool has_window() const;
    [[nodiscard]] Preference preference() const {
      return planned_bytes > 0 ? Preference::planned : unplanned;
    }
  };

  struct PendingSend {
    std::size_t receiver = 0;
    Batch batch;
  };

  struct Round {
    // If this round leaves nothing to try at once, the next one begins no sooner.
    TimePoint retry_at;
    // How many objects the previous round could not place, and how many rounds in a row did no
    // better than the one before them.
    std::size_t unplaced_before = 0;
    int futile_rounds = 0;
    std::vector<ObjectInfo> objects;  // the most valuable first
    // The objects that have no receiver yet.
    std::set<std::size_t> waiting;
    std::vector<Receiver> receivers;
    std::map<SendNumber, PendingSend> pending;
    std::unordered_set<ObjectRef> delivered;
    // The previous round delivered every object, and no send of this one has failed.
    bool confirming = true;
  };

  [[nodiscard]] bool round_has_ended() const;
  void add_receivers(bool may_park);
  void assign_objects(const std::unordered_set<ObjectRef>& delivered_before);
  std::size_t receiver_at(const Endpoint& address);
  [[nodiscard]] Batch take_batch(Receiver& receiver);
  Send start_send(std::size_t receiver, Batch batch, TimePoint now);
  void requeue(const Batch& batch);

  std::vector<control::FallbackPeer> plan_;
  std::vector<control::FallbackPeer> peers_;
  std::vector<control::FallbackPeer> inherited_peers_;
  std::string avoided_machine_;
  SendNumber last_number_ = 0;
  // The objects in each of the coordinator's Sends that is under way.
  std::map<SendNumber, std::vector<ObjectRef>> watched_;
  // A drain that never goes alone keeps only the history, which is far smaller.
  SendHistory history_;
  SendHistory::Peers last_sent_to_;
  std::optional<Round> round_;
};

}  // namespace sluice::worker
