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
class SendTracker {
 public:
  struct Order {
    GroupId group = 0;
    std::uint64_t bytes = 0;
  };

  struct Path {
    WorkerId to = 0;
    double rate = 0;
    bool last_resort = false;
    std::deque<Order> orders;
  };

  explicit SendTracker(State& state) : state_(state) {}

  // Replaces the leaver's lanes, of which it uses the first `at_once`. Sends in flight go on.
  void assign(WorkerId leaver, std::vector<Path> paths, std::size_t at_once);
  // Issues the Sends that are due, but only as many as one short step allows.
  void pump();
  [[nodiscard]] bool has_work() const { return !ready_.empty(); }

  // An object needs no more sending, because it has `arrived` or for another reason.
  void settle(const KnownCopies::Settled& object, bool arrived);
  void fail(const SendFailed& failure);
  void give_up_stalled();
  void stop_sending_to(WorkerId receiver);
  void stop_sending_from(WorkerId leaver);

 private:
  using Ends = std::pair<WorkerId, WorkerId>;

  struct Route {
    std::vector<Path> paths;
    std::size_t at_once = 0;
  };

  struct PendingSend {
    Ends ends;
    double rate = 0;
    std::uint64_t bytes_left = 0;
    std::uint64_t objects_left = 0;
    Sample arrived;
  };

  // A sender and a receiver with Sends in flight between them.
  struct OpenPath {
    std::vector<CommandId> sends;
    double expected_rate = 0;
    std::uint64_t objects = 0;
    TimePoint progress_at;
    TimePoint last_send_ended_at;
    TimePoint sample_began_at;
    Sample sample;
  };

  [[nodiscard]] double seconds_queued(const OpenPath& in_use, const Member& sender) const;
  [[nodiscard]] bool has_window(const Member& sender, WorkerId to, std::size_t paths_at_once) const;
  [[nodiscard]] KnownCopies::Batch next_batch(const Member& sender, Path& path, CommandId id);
  void launch(Drain& drain, const Path& path, CommandId id, KnownCopies::Batch batch);
  void measure(const PendingSend& pending);
  void end(CommandId id);
  void abort(Ends ends);
  void blame(Ends ends, const std::string& cause);

  State& state_;
  std::unordered_map<WorkerId, Route> routes_;
  std::set<WorkerId> ready_;
  std::unordered_map<CommandId, PendingSend> pending_;
  std::map<Ends, OpenPath> open_paths_;
};

}  // namespace sluice::core
