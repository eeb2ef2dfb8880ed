#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_set>
#include <vector>

#include "coordinator/core/state.h"

namespace sluice::core {

// Chooses which paths to measure. Each end of a link serves one probe at a time, and none while
// it carries a drain, so that a probe neither slows a drain nor is misled by one.
class Prober {
 public:
  explicit Prober(State& state) : state_(state) {}

  // Has both directions of a new worker's link measured, against a few peers.
  void welcome(WorkerId worker);
  void finish(const Probed& probed);
  // Gives up probes that take too long, and starts those that are due.
  void run();
  void run_soon() { run_requested_ = true; }

  // Whether a probe that is under way or due may yet change what is known of the leaver's paths.
  [[nodiscard]] bool still_measuring(const Drain& drain) const;
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

 private:
  struct Pending {
    WorkerId from = 0;
    WorkerId to = 0;
    TimePoint give_up_at;
  };

  enum class Direction { out, in };

  struct Welcome {
    WorkerId worker = 0;
    Direction direction = Direction::out;
    std::vector<WorkerId> tried;
  };

  [[nodiscard]] bool idle(const Member& member, Direction direction) const;
  [[nodiscard]] Member* partner_for(const Member& member, Direction direction,
                                    const std::vector<WorkerId>& except = {});
  void probe_for_hold(Drain& drain);
  // Returns false if there is more to do later.
  bool probe_newcomer(Welcome& welcome);
  void start(WorkerId from, WorkerId to);

  State& state_;
  std::map<CommandId, Pending> pending_;
  std::unordered_set<WorkerId> senders_;
  std::unordered_set<WorkerId> receivers_;
  std::deque<Welcome> welcomes_;
  // An end has come free, or a worker has joined.
  bool may_start_more_ = false;
  bool run_requested_ = false;
  // Every leaver is sending already, so a quick measurement is worth more than an exact one.
  bool may_cross_ = false;
};

}  // namespace sluice::core
