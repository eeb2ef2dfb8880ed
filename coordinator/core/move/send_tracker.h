#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "coordinator/core/state.h"

namespace sluice::core {

// Turns the lanes of the plan into Sends, keeps their paths full, and follows each to its end.
class Dispatcher {
 public:
  struct Order {
    LotId lot = 0;
    std::uint64_t bytes = 0;
  };

  struct Lane {
    WorkerId to = 0;
    double rate = 0;
    bool last_resort = false;
    std::deque<Order> orders;
  };

  explicit Dispatcher(State& state) : state_(state) {}

  // Replaces the leaver's lanes, of which it uses the first `at_once`. Sends in flight go on.
  void assign(WorkerId leaver, std::vector<Lane> lanes, std::size_t at_once);
  // Issues the Sends that are due, but only as many as one short step allows.
  void pump();
  [[nodiscard]] bool has_work() const { return !ready_.empty(); }

  // An object needs no more sending, because it has `arrived` or for another reason.
  void settle(const Inventory::Settled& object, bool arrived);
  void fail(const SendFailed& failure);
  void give_up_stalled();
  void stop_sending_to(WorkerId receiver);
  void stop_sending_from(WorkerId leaver);

 private:
  using Ends = std::pair<WorkerId, WorkerId>;

  struct Route {
    std::vector<Lane> lanes;
    std::size_t at_once = 0;
  };

  struct Flight {
    Ends ends;
    double rate = 0;
    std::uint64_t bytes_left = 0;
    std::uint64_t objects_left = 0;
    Sample arrived;
  };

  // A sender and a receiver with Sends in flight between them.
  struct Path {
    std::vector<CommandId> sends;
    double expected_rate = 0;
    std::uint64_t objects = 0;
    TimePoint progress_at;
    TimePoint last_send_ended_at;
    TimePoint sample_began_at;
    Sample sample;
  };

  [[nodiscard]] double seconds_queued(const Path& path, const Member& sender) const;
  [[nodiscard]] bool has_window(const Member& sender, WorkerId to, std::size_t lanes_at_once) const;
  [[nodiscard]] Inventory::Batch next_batch(const Member& sender, Lane& lane, CommandId id);
  void launch(Drain& drain, const Lane& lane, CommandId id, Inventory::Batch batch);
  void measure(const Flight& flight);
  void end(CommandId id);
  void abort(Ends ends);
  void blame(Ends ends, const std::string& cause);

  State& state_;
  std::unordered_map<WorkerId, Route> routes_;
  std::set<WorkerId> ready_;
  std::unordered_map<CommandId, Flight> flights_;
  std::map<Ends, Path> paths_;
};

}  // namespace sluice::core
