#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "coordinator/core/view.h"

namespace sluice::core {

// Chooses which paths to measure. Each end of a link serves one probe at a time, and none while
// it carries a drain, so that a probe neither slows a drain nor is misled by one.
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

  // Whether a probe that is under way or due may yet change what is known of the leaver's paths.
  [[nodiscard]] bool is_measuring(const Drain& drain, const std::vector<WorkerId>& receivers) const;
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

 private:
  struct Pending {
    WorkerId from = 0;
    WorkerId to = 0;
    TimePoint give_up_at;
  };

  enum class Direction { out, in };

  struct Newcomer {
    WorkerId worker = 0;
    Direction direction = Direction::out;
    std::vector<WorkerId> tried;
  };

  [[nodiscard]] bool idle(const Member& member, Direction direction) const;
  [[nodiscard]] const Member* partner_for(const Member& member, Direction direction,
                                          const std::vector<WorkerId>& except = {}) const;
  void probe_for_hold(const Drain& drain);
  // Returns false if there is more to do later.
  bool probe_newcomer(Newcomer& newcomer);
  [[nodiscard]] bool has_probed_path(const Drain& drain) const;
  void start(WorkerId from, WorkerId to);

  Context& context_;
  Links& links_;
  const View& view_;
  std::map<CommandId, Pending> pending_;
  std::unordered_set<WorkerId> senders_;
  std::unordered_set<WorkerId> receivers_;
  std::deque<Newcomer> newcomers_;
  // For each leaver, the latest drain in which one of its planned paths has been probed.
  std::unordered_map<WorkerId, DrainId> path_probed_;
  // An end has come free, or a worker has joined.
  bool may_start_more_ = false;
  bool run_requested_ = false;
  // Every leaver is sending already, so a quick measurement is worth more than an exact one.
  bool may_cross_ = false;
};

}  // namespace sluice::core
