#pragma once

#include <map>

#include "coordinator/core/context.h"

namespace sluice::core {

// Asks the worker that is to keep an object before another copy of it is dropped.
//
// That keeper may have a notice that has not got through, and may be relying on the other copy in a
// solo drain. So it must first answer a Sync, and soon: a worker drains alone only after it has
// heard nothing for several times as long.
class KeeperChecks {
 public:
  static constexpr Duration kAnswersWithin = std::chrono::milliseconds{500};

  explicit KeeperChecks(Context& context) : context_(context) {}

  // Issues a Sync, unless an answer to an earlier one may still come in time.
  void ask(WorkerId keeper) {
    if (is_asked(keeper)) return;
    requests_[keeper] = {context_.next_id(), context_.now() + kAnswersWithin};
    context_.issue(Sync{requests_[keeper].id, keeper});
  }

  [[nodiscard]] bool is_asked(WorkerId keeper) const {
    const auto it = requests_.find(keeper);
    return it != requests_.end() && it->second.expires_at > context_.now();
  }

  // Whether this is the keeper's answer, and has come in time.
  [[nodiscard]] bool take_answer(const Synced& event) {
    if (!is_asked(event.worker) || requests_.at(event.worker).id != event.id) return false;
    requests_.erase(event.worker);
    return true;
  }

  void forget_expired() {
    std::erase_if(requests_,
                  [&](const auto& entry) { return entry.second.expires_at <= context_.now(); });
  }

 private:
  struct Request {
    CommandId id = 0;
    TimePoint expires_at;
  };

  Context& context_;
  std::map<WorkerId, Request> requests_;
};

}  // namespace sluice::core
