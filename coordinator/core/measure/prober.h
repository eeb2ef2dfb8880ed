#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "coordinator/core/view.h"

namespace sluice::core {

enum class Direction { out, in };

// Runs the probes, which send made-up bytes: a few small ones for each new worker, which give a
// first guess of its rates, and those that the Sampler asks for. Each end of a link serves one
// probe at a time, and none while it carries a drain, so that a probe neither slows a drain nor is
// misled by one.
class Prober {
 public:
  Prober(Context& context, Links& links, const View& view)
      : context_(context), links_(links), view_(view) {}

  // Has both directions of a new worker's link measured, against a few peers.
  void measure_newcomer(WorkerId worker);
  void on(const Probed& event);
  // Gives up the worker's probes without blaming their paths, because it is suspect or gone.
  void cancel(WorkerId worker);
  // Gives up probes that take too long, and starts those that are due.
  void run();
  void run_soon() { run_requested_ = true; }

  void start(WorkerId from, WorkerId to, Duration length, std::uint64_t most_bytes);
  // Whether that end is free for a sample. A newcomer's small probe is not worth waiting for.
  [[nodiscard]] bool can_sample(const Member& member, Direction direction) const;
  // The fastest idle peer among a few, since a path shows no more than its slower end can do.
  [[nodiscard]] const Member* partner_for(const Member& member, Direction direction,
                                          const std::vector<WorkerId>& except = {}) const;
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

 private:
  struct Pending {
    WorkerId from = 0;
    WorkerId to = 0;
    TimePoint give_up_at;
    bool is_for_hold = false;
  };

  struct Newcomer {
    WorkerId worker = 0;
    Direction direction = Direction::out;
    std::vector<WorkerId> tried;
  };

  [[nodiscard]] bool is_idle(const Member& member, Direction direction) const;
  void release(const Pending& probe);
  // Returns false if there is more to do later.
  bool probe_newcomer(Newcomer& newcomer);

  Context& context_;
  Links& links_;
  const View& view_;
  std::map<CommandId, Pending> pending_;
  std::unordered_multiset<WorkerId> senders_;
  std::unordered_multiset<WorkerId> receivers_;
  std::unordered_multiset<WorkerId> in_hold_probes_;
  std::deque<Newcomer> newcomers_;
  // An end has come free, or a worker has joined.
  bool may_start_more_ = false;
  bool run_requested_ = false;
  // Every leaver is sending already, so a quick measurement is worth more than an exact one.
  bool may_cross_ = false;
};

}  // namespace sluice::core
