#pragma once

#include <map>

#include "coordinator/core/core.h"
#include "coordinator/core/drain/drain.h"
#include "coordinator/core/members/members.h"
#include "coordinator/core/objects/known_copies.h"
#include "coordinator/core/outbox.h"

namespace sluice::core {

// What the parts of the core share.
struct State {
  Options options;
  TimePoint now;
  Members fleet;
  KnownCopies copies;
  std::map<WorkerId, Drain> drains;
  Outbox out;
  // Something that the plan rests on has changed.
  bool plan_is_stale = false;

  [[nodiscard]] Drain* drain_of(WorkerId worker) {
    const auto it = drains.find(worker);
    return it == drains.end() ? nullptr : &it->second;
  }
};

}  // namespace sluice::core
