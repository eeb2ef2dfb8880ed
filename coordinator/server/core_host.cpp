#include "coordinator/server/core_host.h"

#include <stdexcept>
#include <utility>

#include "coordinator/server/clock.h"
#include "coordinator/server/machines.h"

namespace sluice::server {
namespace {

// How soon the core is woken after a step that failed, and so asked for no time.
constexpr std::chrono::milliseconds kRetryAfterBug{250};

core::Options core_options(const CoordinatorOptions& options, DrainId last_drain) {
  const Duration unix_time = std::chrono::system_clock::now().time_since_epoch();
  return {.policy = options.policy,
          .own_machine = options.machine_id,
          .unix_epoch = to_seconds(unix_time - now().time_since_epoch()),
          .last_drain = last_drain,
          .fallbacks = true,
          .ledger = ledger_options(options)};
}

}  // namespace

CoreHost::CoreHost(const CoordinatorOptions& options, DrainId last_drain, transfer::Loop& loop,
                   Execute execute)
    : core_(core_options(options, last_drain)),
      execute_(std::move(execute)),
      log_(options.log),
      timer_(loop.make_timer()) {}

void CoreHost::post(core::Event event) { events_.push_back(std::move(event)); }

void CoreHost::run() {
  const auto armed_for = wake_at_;
  while (!events_.empty()) {
    const core::Event event = std::move(events_.front());
    events_.pop_front();
    step(event);
  }

  if (wake_at_ == armed_for) return;
  if (!wake_at_) return timer_->cancel();
  timer_->set(*wake_at_, [this] {
    wake_at_.reset();
    post(core::Tick{});
    run();
  });
}

void CoreHost::step(const core::Event& event) {
  try {
    core::Step step = core_.step(event, now());
    wake_at_ = step.wake_at;
    for (core::Command& command : step.commands) execute_(std::move(command));
  } catch (const std::logic_error& bug) {
    // Ending the process would lose the directory, and with it every object.
    log_(LogLevel::error, "internal error, please report it: {}", bug.what());
    wake_at_ = now() + kRetryAfterBug;
  }
}

}  // namespace sluice::server
