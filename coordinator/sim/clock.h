#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "base/vocabulary.h"
#include "coordinator/sim/network.h"

namespace sluice::sim {

// Virtual time: runs planned actions and the arrivals of the network's flows, in order.
class Clock {
 public:
  using Action = std::function<void()>;

  explicit Clock(Network& network) : network_(network) {}

  [[nodiscard]] TimePoint now() const { return now_; }

  // Actions at the same time run in the order in which they were planned.
  void at(TimePoint time, Action action) { agenda_.emplace(time, std::move(action)); }
  void after(Duration delay, Action action) { at(now_ + delay, std::move(action)); }

  // Runs the next action or arrival, if it comes no later than `limit`.
  bool run_next(TimePoint limit, const std::function<void(Network::FlowId)>& on_arrival) {
    const auto arrival = network_.next_arrival();
    const TimePoint planned = agenda_.empty() ? TimePoint::max() : agenda_.begin()->first;
    const bool arrives_first = arrival && now_ + arrival->in <= planned;
    const TimePoint next = arrives_first ? now_ + arrival->in : planned;
    if (next > limit || next == TimePoint::max()) return false;
    move_to(next);
    if (arrives_first) {
      on_arrival(arrival->flow);
    } else {
      agenda_.extract(agenda_.begin()).mapped()();
    }
    return true;
  }

  void move_to(TimePoint time) { network_.advance(time - std::exchange(now_, time)); }

 private:
  Network& network_;
  TimePoint now_;
  std::multimap<TimePoint, Action> agenda_;
};

}  // namespace sluice::sim
