#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "coordinator/core/drain/reports.h"
#include "coordinator/core/move/send_tracker.h"
#include "coordinator/core/state.h"

namespace sluice::core {

// The life of each drain: notice, hold, start, last check, and release, cancellation or death.
// Each goes its own way; none waits for another.
class Drains {
 public:
  Drains(State& state, SendTracker& sends, Reports& reports)
      : state_(state), sends_(sends), reports_(reports) {}

  void notice(Member& member, const Notice& notice);
  void withdraw(const Member& member, const std::string& source);
  void lose(const Member& member);
  void stock_taken(CommandId id);
  void list(const ObjectsListed& listed);
  void list_stuck(const ObjectsStuck& immovable);
  void drop_stuck(const ObjectsDropped& dropped);
  void save(const ObjectsSaved& saved);

  void end_hold(Drain& drain, std::string_view reason);
  // Takes the drain's next step toward release, if the state and the time allow one.
  void advance(Drain& drain);
  // The next time at which `advance` may have something to do.
  [[nodiscard]] TimePoint wake_at(const Drain& drain) const;

 private:
  void notice_one(Member& member, const Notice& notice);
  [[nodiscard]] std::optional<std::string_view> reason_not_to_hold(const Drain& drain) const;
  void take_stock(Drain& drain, bool last_check);
  [[nodiscard]] bool may_go(const Drain& drain) const;
  void cancel(Drain& drain);
  void release(Drain& drain);
  void forget(WorkerId worker);

  State& state_;
  SendTracker& sends_;
  Reports& reports_;
  DrainId last_id_ = 0;
  std::map<CommandId, WorkerId> stock_requests_;
};

}  // namespace sluice::core
