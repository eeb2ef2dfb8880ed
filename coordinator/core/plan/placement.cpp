// Decides which receiver gets each byte.
//
// Invariant: no receiver is assigned more than its room, and the legs that are marked `in_time` fit
// on both their sender's and their receiver's link before the sender's deadline.
//
// Groups are placed greedily, by their sender's need and then by worth. Each is assigned a piece at
// a time to the least loaded receiver of the best tier that can take it in time. What is left goes
// to relays, and then to any room that remains, as legs that are not in time.
//
// To other senders, a replacement looks as if it had its leaver's bytes already. To its leaver, it
// looks as if it had no early copies. So each leaver prefers its own replacement, unless that would
// end up fuller than another new worker. A leaver that still holds reserves that room only if no
// other worker will do, since it may yet get a replacement of its own.
//
// Example: a leaver has 10 s left on a link of 100 MB/s, with no margin and a safety factor of 1.
// It holds 600 MB that are irreplaceable and 600 MB that can be recomputed. A fresh worker has room
// for 400 MB and a staying worker for 700 MB, both on fast links.
//
//   irreplaceable   400 MB to the fresh worker, which is then full
//   irreplaceable   200 MB to the staying worker
//   recomputable    400 MB to the staying worker, which uses the last 4 s of the leaver's link
//   recomputable    100 MB to the staying worker, not in time, which fills it
//
// The route's `short_bytes` are 200 MB, of which 100 MB are `bytes_without_room`.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <queue>
#include <tuple>

#include "base/triage.h"
#include "coordinator/core/plan/bookings.h"
#include "coordinator/core/plan/plan.h"

namespace sluice::core::plan {
namespace {

// These bound the cost of one plan. Only in a very large wave do they make it coarser.
constexpr std::size_t kPiecesInAll = 4'000;
constexpr std::size_t kMostPiecesPerSender = 32;
constexpr std::size_t kRefusalsInAll = 20'000;
// With many senders, plans are made less often, so a piece must be large enough to last until the
// next plan.
constexpr double kPieceSecondsPerSender = 0.004;
constexpr double kLongestLeastPiece = 0.5;

constexpr std::size_t kTiers = static_cast<std::size_t>(Tier::relay) + 1;

struct GroupShare {
  std::size_t sender = 0;
  std::size_t group = 0;
  double worth = 0;
  // The mean size of the group's objects. Pieces are multiples of it, so that room is not split
  // into parts that fit no object.
  double object_bytes = 0;
  std::uint64_t objects_left = 0;
  bool is_imminent = false;
};

// Returns a group's recompute time per byte of room, or per second of link if the link is the
// bottleneck. The result is rounded, so that slack decides between groups of about the same worth.
double worth_of(const Sender& sender, const Group& group, bool link_is_short) {
  if (!group.recompute_seconds) return kForever;
  const double price = link_is_short ? sender.seconds_for(group.bytes, group.objects) * sender.rate
                                     : static_cast<double>(group.bytes);
  return std::floor(16 * std::log2(worth(std::max(*group.recompute_seconds, 1e-12), price)));
}

// Once a hold has run out, the wave is short of time, and using every link matters more than where
// the objects end up.
bool only_replaced_have_started(const std::vector<Sender>& senders) {
  const auto is_replaced = [](const Sender& sender) { return sender.replacement.has_value(); };
  return std::ranges::any_of(senders, is_replaced) &&
         std::ranges::all_of(
             senders, [&](const Sender& sender) { return is_replaced(sender) || !sender.started; });
}

class Placement {
 public:
  Placement(const Problem& problem, Plan& plan) : problem_(problem), plan_(plan) {
    pieces_ = std::clamp<std::size_t>(kPiecesInAll / (problem.senders.size() + 1), 2,
                                      kMostPiecesPerSender);
    const double least_seconds = std::min(
        kLongestLeastPiece, kPieceSecondsPerSender * static_cast<double>(problem.senders.size()));
    senders_.reserve(problem.senders.size());
    for (const Sender& sender : problem.senders) {
      const Window window(sender, problem.safety_factor);
      const double busy = sender.seconds_for(sender.bytes_in_flight, sender.objects_in_flight);
      senders_.push_back(
          {window, window.at(Pace::maximum) - busy,
           std::max(static_cast<double>(sender.bytes()) / static_cast<double>(pieces_),
                    sender.rate * least_seconds)});
    }
    receivers_.reserve(problem.receivers.size());
    for (const Receiver& receiver : problem.receivers)
      receivers_.push_back({Bookings(receiver), receiver.room, receiver.spill});
    for (const Sender& sender : problem.senders) {
      if (!sender.replacement) continue;
      receivers_[*sender.replacement].awaited =
          sender.bytes() - sender.bytes_in_flight + sender.optional_bytes;
    }
  }

  void run() {
    std::vector<GroupShare> shares = shares_by_worth();
    rebuild_queues();
    for (GroupShare& share : shares) place_without_relays(share);
    if (std::ranges::all_of(shares,
                            [](const GroupShare& share) { return share.objects_left == 0; })) {
      return;
    }

    for (const GroupShare& share : shares)
      plan_.routes[share.sender].short_bytes += bytes_left(share);
    limit_relays();
    for (GroupShare& share : shares) place_on_relays(share);

    // Rates are pessimistic and deadlines are approximate, so what does not fit in time is still
    // given any room that is left.
    rebuild_queues();
    for (GroupShare& share : shares) {
      for (const Tier tier : {Tier::fresh, Tier::staying, Tier::at_risk})
        assign_to_tier(share, tier, {});
      if (would_be_lost(share)) assign_to_tier(share, Tier::parking, {});
      plan_.routes[share.sender].bytes_without_room += bytes_left(share);
    }
  }

 private:
  struct SenderState {
    Window window;
    double seconds_left = 0;
    double piece_bytes = 0;
  };

  struct ReceiverState {
    Bookings bookings;
    std::uint64_t room = 0;
    std::uint64_t spill = 0;
    // What the leaver that it replaces has still to place.
    std::uint64_t awaited = 0;
    std::size_t refusals = 0;
    // The number of the last call of `assign_to_tier` that looked at this receiver. `link_bytes`
    // and `leg` are valid only within that call.
    std::size_t pass = 0;
    double link_bytes = 0;
    std::optional<std::size_t> leg;
  };

  using Entry = std::pair<double, std::size_t>;
  using Queue = std::priority_queue<Entry, std::vector<Entry>, std::greater<>>;

  [[nodiscard]] std::vector<GroupShare> shares_by_worth() const {
    double room = 0;
    for (const Receiver& receiver : problem_.receivers) {
      if (receiver.tier != Tier::relay) room += static_cast<double>(receiver.room);
    }
    for (const Sender& sender : problem_.senders) {
      if (sender.need != Need::forced) continue;
      const double share_in_time = std::min(1.0, sender.time_left / (sender.own_seconds() + 1e-9));
      room -= static_cast<double>(sender.bytes()) * share_in_time;
    }

    const bool splits = room < 0 && std::ranges::any_of(problem_.senders, &Sender::hurries);
    std::vector<GroupShare> shares;
    for (std::size_t s = 0; s < problem_.senders.size(); ++s) {
      const Sender& sender = problem_.senders[s];
      for (std::size_t p = 0; p < sender.groups.size(); ++p) {
        const Group& group = sender.groups[p];
        GroupShare share{s, p, worth_of(sender, group, room >= 0),
                         static_cast<double>(group.bytes) / static_cast<double>(group.objects),
                         group.objects};
        if (splits && (sender.hurries || sender.started) && group.group)
          shares.push_back(split_imminent(share));
        if (share.objects_left > 0) shares.push_back(share);
      }
    }
    // Large objects go before small ones, which can fill the gaps.
    std::ranges::sort(shares, {}, [&](const GroupShare& share) {
      return std::tuple{problem_.senders[share.sender].need,
                        -share.worth,
                        !share.is_imminent,
                        share.is_imminent && problem_.senders[share.sender].hurries,
                        plan_.routes[share.sender].slack,
                        share.sender,
                        -share.object_bytes,
                        share.group};
    });
    return shares;
  }

  // A hurrying sender may die before it fills its room. If it could reserve all the room that is
  // left, the others would wait on idle links, and die with it.
  [[nodiscard]] GroupShare split_imminent(GroupShare& rest) const {
    const double bytes = problem_.senders[rest.sender].rate * kImminentSeconds;
    GroupShare imminent = rest;
    imminent.is_imminent = true;
    imminent.objects_left = static_cast<std::uint64_t>(std::min(
        static_cast<double>(rest.objects_left), std::ceil(bytes / (rest.object_bytes + 1))));
    rest.objects_left -= imminent.objects_left;
    return imminent;
  }

  [[nodiscard]] bool would_be_lost(const GroupShare& share) const {
    return problem_.senders[share.sender].need < Need::voluntary;
  }

  [[nodiscard]] static std::uint64_t bytes_of(const GroupShare& share, std::uint64_t objects) {
    return static_cast<std::uint64_t>(std::ceil(share.object_bytes * static_cast<double>(objects)));
  }
  [[nodiscard]] static std::uint64_t bytes_left(const GroupShare& share) {
    return bytes_of(share, share.objects_left);
  }

  // Returns a receiver's queue entry, of which the lowest is served first. That is the relay with
  // the latest deadline, or in other tiers the receiver with the least share of its memory in use.
  [[nodiscard]] Entry entry_for(std::size_t index) const {
    const Receiver& receiver = problem_.receivers[index];
    if (receiver.tier == Tier::relay)
      return {-problem_.senders[receiver.as_sender].time_left, index};
    return {level_of(index, receiver.load + receivers_[index].awaited), index};
  }

  // Returns the share of its memory that a receiver uses with `load` and its legs so far.
  [[nodiscard]] double level_of(std::size_t index, std::uint64_t load) const {
    const Receiver& receiver = problem_.receivers[index];
    return static_cast<double>(load + receiver.room - receivers_[index].room) /
           (static_cast<double>(receiver.memory) + 1);
  }

  [[nodiscard]] double level_for_its_leaver(std::size_t index) const {
    const Receiver& receiver = problem_.receivers[index];
    return level_of(index, receiver.load - std::min(receiver.load, receiver.early_bytes));
  }

  void rebuild_queues() {
    std::array<std::vector<Entry>, kTiers> entries;
    for (std::size_t r = 0; r < receivers_.size(); ++r) {
      receivers_[r].refusals = 0;
      entries[static_cast<std::size_t>(problem_.receivers[r].tier)].push_back(entry_for(r));
    }
    for (std::size_t t = 0; t < kTiers; ++t) queues_[t] = Queue({}, std::move(entries[t]));
  }

  void place_without_relays(GroupShare& share) {
    const Sender& sender = problem_.senders[share.sender];
    may_spill_ = false;
    if (sender.need == Need::optional) {
      assign_to_tier(share, Tier::fresh, Pace::unhurried);
      share.objects_left = 0;
      may_spill_ = true;
      return;
    }
    if (defers_to_replaced_ && !sender.replacement) {
      may_take_awaited_ = false;
      assign_to_tier(share, Tier::fresh, Pace::safe);
      assign_to_tier(share, Tier::staying, Pace::safe);
      may_take_awaited_ = true;
    }
    place_on_workers(share);
    may_spill_ = true;
    if (has_spill_) place_on_workers(share);
    if (would_be_lost(share)) assign_to_tier(share, Tier::parking, Pace::maximum);
  }

  void place_on_workers(GroupShare& share) {
    for (const Pace pace : kPaces) {
      assign_to_tier(share, Tier::fresh, pace);
      assign_to_tier(share, Tier::staying, pace);
    }
    for (const Pace pace : kPaces) assign_to_tier(share, Tier::at_risk, pace);
  }

  // A relay takes only what it can pass on, after its own data, to room that is there or expected.
  void limit_relays() {
    for (std::size_t r = 0; r < receivers_.size(); ++r) {
      const Receiver& receiver = problem_.receivers[r];
      if (receiver.tier != Tier::relay) {
        onward_room_ += static_cast<double>(receivers_[r].room);
        continue;
      }
      const Sender& relay = problem_.senders[receiver.as_sender];
      const Route& route = plan_.routes[receiver.as_sender];
      const double once_replaced = relay.time_left - problem_.replacement_in.value_or(0);
      const double spare_seconds =
          senders_[receiver.as_sender].window.at(Pace::tight) - relay.own_seconds();
      const double bytes =
          std::min(relay.rate * spare_seconds,
                   relay.rate * once_replaced - static_cast<double>(route.short_bytes));
      receivers_[r].room = static_cast<std::uint64_t>(
          std::clamp(bytes, 0.0, static_cast<double>(receivers_[r].room)));
    }
    if (problem_.replacement_in) onward_room_ = kForever;
  }

  void place_on_relays(GroupShare& share) {
    if (!would_be_lost(share) || onward_room_ < share.object_bytes) return;
    // A relay would take the sender's link from the bucket, which is probably as fast.
    const Sender& sender = problem_.senders[share.sender];
    if (bucket_ != problem_.receivers.end() && may_use(sender, *bucket_, true)) return;
    const std::uint64_t before = bytes_left(share);
    for (const Pace pace : kPaces) assign_to_tier(share, Tier::relay, pace);
    const std::uint64_t relayed = before - bytes_left(share);
    plan_.routes[share.sender].short_bytes -= relayed;
    onward_room_ -= static_cast<double>(relayed);
  }

  [[nodiscard]] bool may_use(const Sender& sender, const Receiver& receiver, bool in_time) const {
    const auto among = [&](const std::vector<WorkerId>& ids) {
      return std::ranges::find(ids, receiver.id) != ids.end();
    };
    if (among(sender.backing_off) || (in_time && among(sender.distrusted))) return false;
    if (sender.need == Need::optional) return receiver.age < sender.age;
    if (receiver.tier != Tier::relay) return true;
    // Data only ever moves to a clearly later deadline, so it cannot go round in circles.
    const Sender& relay = problem_.senders[receiver.as_sender];
    return relay.time_left > (sender.need == Need::forced ? sender.time_left : 0) + kRelayLead;
  }

  // Returns how many of the share's objects the receiver can take as its next piece.
  [[nodiscard]] std::uint64_t piece_for(const GroupShare& share, const ReceiverState& to,
                                        double most) const {
    if (share.object_bytes == 0) return static_cast<std::uint64_t>(most);
    const Group& group = problem_.senders[share.sender].groups[share.group];
    const std::uint64_t barred = (may_spill_ ? 0 : to.spill) + (may_take_awaited_ ? 0 : to.awaited);
    const std::uint64_t room = to.room - std::min(to.room, barred);
    const double by_room = std::max(static_cast<double>(room) / share.object_bytes,
                                    room >= group.smallest ? 1.0 : 0.0);
    const double by_level = std::max(1.0, senders_[share.sender].piece_bytes / share.object_bytes);
    return static_cast<std::uint64_t>(
        std::min({most, by_room, by_level, to.link_bytes / share.object_bytes}));
  }

  // Assigns as much of `share` as fits to the receivers of one tier, a piece at a time. Without a
  // pace, only room limits it, and the legs do not count as in time.
  void assign_to_tier(GroupShare& share, Tier tier, std::optional<Pace> pace) {
    Queue& queue = queues_[static_cast<std::size_t>(tier)];
    const std::size_t max_refusals = kRefusalsInAll / (receivers_.size() + 1) + 2;
    const std::optional<std::size_t>& own = problem_.senders[share.sender].replacement;
    bool own_takes_more = own && problem_.receivers[*own].tier == tier;
    ++pass_;

    std::vector<Entry> refused;
    while (!queue.empty() && most_objects(share, pace) >= 1) {
      const Entry entry = queue.top();
      // The replacement's own entry stays right, since what it gets here was awaited.
      if (own_takes_more && level_for_its_leaver(*own) <= entry.first) {
        own_takes_more = assign_piece(share, *own, pace);
        continue;
      }
      queue.pop();
      if (assign_piece(share, entry.second, pace)) {
        queue.push(entry_for(entry.second));
      } else if (!may_take_awaited_ && receivers_[entry.second].awaited > 0) {
        // The rest of the queue is fuller still, and this receiver must stay in it for its leaver.
        refused.push_back(entry);
        break;
      } else if (++receivers_[entry.second].refusals < max_refusals) {
        refused.push_back(entry);
      }
    }
    for (const Entry& entry : refused) queue.push(entry);
  }

  [[nodiscard]] double seconds_per_object(const GroupShare& share) const {
    const Sender& sender = problem_.senders[share.sender];
    return share.object_bytes / sender.rate + sender.object_seconds + 1e-12;
  }

  // Returns how many more of the share's objects its sender's own link allows.
  [[nodiscard]] double most_objects(const GroupShare& share, std::optional<Pace> pace) const {
    return std::min(
        static_cast<double>(share.objects_left),
        pace ? senders_[share.sender].seconds_left / seconds_per_object(share) : kForever);
  }

  // Returns whether the receiver takes anything.
  bool assign_piece(GroupShare& share, std::size_t receiver, std::optional<Pace> pace) {
    SenderState& from = senders_[share.sender];
    ReceiverState& to = receivers_[receiver];
    if (to.pass != pass_) {
      to.pass = pass_;
      to.leg.reset();
      to.link_bytes = pace ? to.bookings.available(from.window, *pace) : kForever;
    }
    if (!may_use(problem_.senders[share.sender], problem_.receivers[receiver], pace.has_value()))
      return false;
    const std::uint64_t objects = piece_for(share, to, most_objects(share, pace));
    if (objects == 0) return false;
    from.seconds_left -= seconds_per_object(share) * static_cast<double>(objects);
    add_to_leg(share, receiver, objects, pace.has_value());
    return true;
  }

  void add_to_leg(GroupShare& share, std::size_t receiver, std::uint64_t objects, bool in_time) {
    ReceiverState& to = receivers_[receiver];
    const std::uint64_t bytes = std::min(bytes_of(share, objects), to.room);
    share.objects_left -= objects;
    to.room -= bytes;
    if (const auto own = problem_.senders[share.sender].replacement)
      receivers_[*own].awaited -= std::min(receivers_[*own].awaited, bytes);
    to.link_bytes -= static_cast<double>(bytes);
    if (in_time) {
      to.bookings.book(senders_[share.sender].window, static_cast<double>(bytes));
      plan_.reserved[receiver] += bytes;
    }
    std::vector<Leg>& legs = plan_.routes[share.sender].legs;
    if (!to.leg) {
      to.leg = legs.size();
      legs.push_back({share.group, receiver, 0, in_time});
    }
    legs[*to.leg].bytes += bytes;
  }

  static constexpr double kRelayLead = 1;

  const Problem& problem_;
  Plan& plan_;
  std::size_t pieces_ = 0;
  std::size_t pass_ = 0;
  bool has_spill_ = std::ranges::any_of(
      problem_.receivers, [](const Receiver& receiver) { return receiver.spill > 0; });
  bool defers_to_replaced_ = only_replaced_have_started(problem_.senders);
  std::vector<Receiver>::const_iterator bucket_ =
      std::ranges::find_if(problem_.receivers, &Receiver::is_bucket);
  bool may_spill_ = true;
  bool may_take_awaited_ = true;
  double onward_room_ = 0;
  std::vector<SenderState> senders_;
  std::vector<ReceiverState> receivers_;
  std::array<Queue, kTiers> queues_;
};

}  // namespace

void place(const Problem& problem, Plan& plan) { Placement(problem, plan).run(); }

}  // namespace sluice::core::plan
