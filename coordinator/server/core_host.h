#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "base/logger.h"
#include "coordinator/core/core.h"
#include "sluice/coordinator.h"
#include "transfer/net/channel.h"

namespace sluice::server {

// Gives the core its clock, its timer and its events, one at a time and in order.
class CoreHost {
 public:
  using Execute = std::function<void(core::Command)>;

  CoreHost(const CoordinatorOptions& options, DrainId last_drain, transfer::Loop& loop,
           Execute execute);

  // Only queues the event, so it is safe while a command is being carried out.
  void post(core::Event event);

  // Steps the core until no event is left. Never call it from `execute`.
  void run();

  [[nodiscard]] const core::Core& core() const { return core_; }

 private:
  void step(const core::Event& event);

  core::Core core_;
  Execute execute_;
  Logger log_;
  std::deque<core::Event> events_;
  std::unique_ptr<transfer::Timer> timer_;
  std::optional<TimePoint> wake_at_;
};

}  // namespace sluice::server
