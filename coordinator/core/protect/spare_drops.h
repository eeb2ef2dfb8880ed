#pragma once

#include <cstdint>
#include <map>

#include "coordinator/core/objects/keeper_checks.h"
#include "coordinator/core/protect/receivers.h"

namespace sluice::core {

// Has spare copies dropped, the least valuable first: where writes, leavers or more valuable copies
// need their room, and where nothing needs them any more.
class SpareDrops {
 public:
  SpareDrops(Context& context, const View& view, SendTracker& sends)
      : context_(context), view_(view), sends_(sends) {}

  // Makes room on the worker, if its spare copies take it above its ceiling.
  void review(const Member& holder);
  // Makes the room that the leavers' new plan counts on.
  void follow_plan();
  // Returns whether any drop is awaited. Call it until none is, since keepers may fail to answer.
  bool follow(const Needs& needs, const SparePlan& plan);
  void on(const Synced& event);

  [[nodiscard]] bool is_making_room(const Member& holder) const;

 private:
  struct Amount {
    // Whole objects are dropped until they make up this much, or as far as they stay within that.
    std::uint64_t at_least = 0;
    std::uint64_t at_most = 0;
  };

  [[nodiscard]] bool is_crowded(const Member& holder) const;
  void make_room(const Member& holder, std::uint64_t bytes);

  Context& context_;
  const View& view_;
  SendTracker& sends_;
  KeeperChecks checks_{context_};
  // By the keeper that has been asked, and then by the holder of the spare copies.
  std::map<WorkerId, std::map<WorkerId, Amount>> awaited_;
  // When the room of an aborted Send should be free again, by its receiver. No event tells of that.
  std::map<WorkerId, TimePoint> room_is_free_at_;
};

}  // namespace sluice::core
