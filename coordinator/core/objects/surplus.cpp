#include "coordinator/core/objects/surplus.h"

#include <utility>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPauseBetweenRuns = 100ms;

}  // namespace

void SurplusCopies::run() {
  run_at_ = context_.now() + kPauseBetweenRuns;
  checks_.forget_expired();
  for (const WorkerId worker : std::exchange(to_review_, {})) {
    // A former leaver stays listed until its early copies are dropped.
    const Member* member = members_.find(worker);
    if (member != nullptr && !member->leaving && !member->parking) copies_.stop_listing(worker);
    for (const CopySet* set : copies_.sets_on(worker)) {
      if (set->surplus(context_.options()).empty()) continue;
      // The review is repeated until the host reports that the copies are gone.
      to_review_.insert(set->key.holders.begin(), set->key.holders.end());
      checks_.ask(set->primary()->id);
    }
  }
}

void SurplusCopies::on(const Synced& event) {
  if (!checks_.take_answer(event)) return;
  for (CopySet* set : std::vector(copies_.sets_on(event.worker))) {
    if (set->best_holder_but(nullptr)->id != event.worker) continue;
    const std::vector<const Location*> surplus = set->surplus(context_.options());
    for (const Location* holder : surplus) {
      DropCopies drop{holder->id};
      for (ObjectInfo& object : copies_.objects_of(*set)) {
        drop.objects.push_back({std::move(object.key), object.version});
      }
      context_.issue(std::move(drop));
    }
    // An engine may keep a copy that a task has come to need, and is not asked again.
    copies_.unmark_early(*set, surplus);
  }
}

std::optional<TimePoint> SurplusCopies::wake_at() const {
  if (to_review_.empty()) return {};
  return run_at_;
}

}  // namespace sluice::core
