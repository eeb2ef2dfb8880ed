#pragma once

#include <optional>
#include <vector>

#include "coordinator/core/drain/drains.h"
#include "coordinator/core/measure/prober.h"
#include "coordinator/core/move/send_tracker.h"
#include "coordinator/core/plan/plan.h"
#include "coordinator/core/state.h"

namespace sluice::core {

// Has the plan made when it is due, and acts on it: ends holds, sets gates, reserves room, and
// gives the dispatcher its lanes.
class Replanner {
 public:
  Replanner(State& state, Drains& drains, SendTracker& sends, Prober& prober)
      : state_(state), drains_(drains), sends_(sends), prober_(prober) {}

  // The worker may be the replacement that ends a hold.
  void welcome(WorkerId worker);

  [[nodiscard]] std::optional<TimePoint> wake_at() const;
  void replan();

 private:
  [[nodiscard]] bool measured(const Drain& drain) const;
  [[nodiscard]] bool awaits_probe(const Drain& drain) const;
  [[nodiscard]] bool alone_for_good(const Drain& drain) const;
  void end_holds_that_are_due();
  void free_leavers(const plan::Problem& problem, const plan::Plan& plan);
  void reserve(const plan::Problem& problem, const plan::Plan& plan);
  void follow_route(Drain& drain, const plan::Problem& problem, const plan::Route& route);
  void set_gate(Drain& drain, const plan::Sender& sender, std::uint64_t spare_room);
  void dispatch(const plan::Problem& problem, const plan::Plan& plan);

  State& state_;
  Drains& drains_;
  SendTracker& sends_;
  Prober& prober_;
  std::vector<WorkerId> newcomers_;
  bool room_is_reserved_ = false;
  TimePoint planned_at_ = kLongAgo;
  TimePoint plan_expires_at_;
};

}  // namespace sluice::core
