#pragma once

#include <optional>
#include <vector>

#include "coordinator/core/objects/keeper_checks.h"
#include "coordinator/core/plan/plan.h"
#include "coordinator/core/view.h"

namespace sluice::core {

// Has early copies dropped where they take the room that another leaver's irreplaceable objects
// need now. Their own leaver still holds, so it has the originals, and time to find another place.
// Early copies of recomputable objects give way to any such leaver, and all others only to one with
// an earlier firm deadline.
class Evictor {
 public:
  Evictor(Context& context, const View& view) : context_(context), view_(view) {}

  void follow_plan(const plan::Problem& problem, const plan::Plan& plan);
  void on(const Synced& event);

 private:
  struct Eviction {
    WorkerId claimant = 0;
    // The early copies are those that `keeper` has made on `holder`.
    WorkerId keeper = 0;
    WorkerId holder = 0;
    std::uint64_t bytes = 0;
  };

  [[nodiscard]] std::optional<Eviction> choose(const plan::Sender& claimant,
                                               const plan::Route& route) const;
  [[nodiscard]] std::vector<const ObjectGroup*> evictable(const Eviction& eviction) const;

  Context& context_;
  const View& view_;
  KeeperChecks checks_{context_};
  std::optional<Eviction> pending_;
};

}  // namespace sluice::core
