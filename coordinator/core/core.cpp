#include "coordinator/core/core.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/format.h"
#include "coordinator/core/drain/drains.h"
#include "coordinator/core/drain/fallback.h"
#include "coordinator/core/drain/replanner.h"
#include "coordinator/core/drain/reports.h"
#include "coordinator/core/machines/ledger.h"
#include "coordinator/core/measure/prober.h"
#include "coordinator/core/move/send_tracker.h"
#include "coordinator/core/move/unparker.h"
#include "coordinator/core/state.h"
#include "sluice/error.h"

namespace sluice::core {
namespace {

Options validated(Options options) {
  const Policy& policy = options.policy;
  if (!std::isfinite(policy.safety_factor) || policy.safety_factor < 1) {
    throw Error(Errc::invalid_argument,
                fmt::format("safety_factor must be at least 1, not {}", policy.safety_factor));
  }
  if (policy.margin && (*policy.margin < Duration{} || *policy.margin > kLongestDuration)) {
    throw Error(Errc::invalid_argument, "margin must be between 0 s and 10 years");
  }
  if (policy.max_bandwidth && (std::isnan(*policy.max_bandwidth) || *policy.max_bandwidth < 1)) {
    throw Error(Errc::invalid_argument, "max_bandwidth must be at least 1 byte a second");
  }
  return options;
}

}  // namespace

// Routes each event to the part that it concerns.
class Core::Impl {
 public:
  explicit Impl(Options options) : state{.options = validated(std::move(options))} {}

  Step step(const Event& event, TimePoint now) {
    SLUICE_CHECK(now >= state.now);
    state.now = now;
    std::visit([this](const auto& alternative) { on(alternative); }, event);
    for (const WorkerId worker : state.copies.take_emptied()) {
      if (Drain* drain = state.drain_of(worker)) drains_.advance(*drain);
    }
    // Planning and sending are each worth a step of their own.
    if (!std::exchange(has_planned_, false)) sends_.pump();
    std::vector<Command> commands = state.out.take();
    ledger_.follow(commands);
    return {std::move(commands), wake_at()};
  }

  [[nodiscard]] const Ledger& ledger() const { return ledger_; }

  State state;
  Reports reports{state};

 private:
  [[nodiscard]] std::optional<TimePoint> wake_at() const {
    if (sends_.has_work()) return state.now;
    std::optional<TimePoint> earliest;
    for (const auto time :
         {replanner_.wake_at(), prober_.wake_at(), unparker_.wake_at(), ledger_.wake_at()}) {
      if (time) earliest = std::clamp(*time, state.now, earliest.value_or(TimePoint::max()));
    }
    return earliest;
  }

  void on(const Tick& /*event*/) {
    const auto due = [&](std::optional<TimePoint> time) { return time && *time <= state.now; };
    // First, because the ledger hears of a release only at the end of the step.
    if (due(ledger_.wake_at())) ledger_.run();
    if (due(replanner_.wake_at())) {
      replanner_.replan();
      prober_.run_soon();
      has_planned_ = true;
    } else if (!sends_.has_work() && due(prober_.wake_at())) {
      sends_.give_up_stalled();
      prober_.run();
    }
    if (due(unparker_.wake_at())) unparker_.run();
  }

  void on(const WorkerJoined& event) {
    if (state.fleet.find(event.worker) != nullptr) return;
    auto reason = ledger_.objection(event);
    if (!reason) reason = state.fleet.admit(event, state.now);
    if (reason) {
      state.out.note(LogLevel::warning, {"join_refused", event.name}, event.name + " may not join",
                     *reason);
      state.out.push(Refuse{event.worker, std::move(*reason)});
      return;
    }
    state.out.note(LogLevel::info, {"joined", event.name},
                   fmt::format("{} has joined, with {}{}", event.name, format_size(event.memory),
                               event.parking ? " for parking" : ""));
    ledger_.join(state.fleet.at(event.worker));
    prober_.welcome(event.worker);
    if (!event.returning) replanner_.welcome(event.worker);
    state.plan_is_stale |= event.returning;
    if (event.parking) unparker_.welcome(event.worker);
  }

  void on(const WorkerLost& event) {
    const Member* member = state.fleet.find(event.worker);
    if (member == nullptr) return;
    ledger_.lose(event.worker);
    drains_.lose(*member);
  }

  void give_up(WorkerId worker, const std::string& cause) {
    const std::string& name = state.fleet.at(worker).name;
    state.out.note(LogLevel::warning, {"worker_lost", name}, "lost worker " + name, cause);
    state.out.push(Refuse{worker, "the coordinator gave it up: " + cause});
    on(WorkerLost{worker});
  }

  void on(const Usage& event) {
    Member* member = state.fleet.find(event.worker);
    if (member == nullptr)
      return state.out.push(Refuse{event.worker, "it is not a member of the fleet"});
    state.plan_is_stale |= event.bytes != member->usage.bytes ||
                           event.task_output_bytes != member->usage.task_output_bytes;
    member->usage = event;
    ledger_.use(event);
    if (Drain* drain = state.drain_of(event.worker)) drains_.advance(*drain);
  }

  void on(const Noticed& event) {
    if (Member* member = state.fleet.find(event.worker)) drains_.notice(*member, event.notice);
  }

  void on(const NoticeWithdrawn& event) {
    if (const Member* member = state.fleet.find(event.worker))
      drains_.withdraw(*member, event.source);
  }

  void on(const RiskHinted& event) {
    const Member* hinted = state.fleet.find(event.worker);
    if (hinted == nullptr) return;
    for (const WorkerId id : state.fleet.on_same_machine(*hinted)) {
      Member& member = state.fleet.at(id);
      if (std::exchange(member.at_risk, event.at_risk) == event.at_risk) continue;
      state.plan_is_stale = true;
      if (event.at_risk) {
        state.out.note(LogLevel::info, {"at_risk", member.name},
                       member.name + " gets data only when others lack room",
                       "it is at risk of a notice");
      } else {
        state.out.note(LogLevel::info, {"risk_over", member.name},
                       member.name + " is at risk no more");
      }
    }
  }

  void on(const SourceHealth& event) {
    constexpr std::size_t kLongestCause = 512;
    Member* member = state.fleet.find(event.worker);
    if (member == nullptr) return;
    const std::string why = printable(event.why.substr(0, kLongestCause));
    if (std::exchange(member->blind, why).empty() == why.empty()) return;
    const std::string& name = member->name;
    if (why.empty()) {
      state.out.note(LogLevel::info, {"notices_seen", name}, name + " can see notices again");
    } else {
      state.out.note(LogLevel::warning, {"notices_unseen", name}, name + " cannot see notices",
                     why);
    }
  }

  void on(const Expected& event) {
    state.fleet.expect(event, state.now);
    state.plan_is_stale = true;
  }

  void on(const ObjectsDropped& event) {
    unparker_.drop(event);
    drains_.drop_stuck(event);
    for (const ObjectRef& object : event.objects) {
      if (const auto settled = state.copies.settle(object)) {
        sends_.settle(*settled, false);
        state.plan_is_stale = true;
      }
    }
  }

  void on(const ObjectsListed& event) {
    drains_.list(event);
    unparker_.list(event);
  }

  void on(const ObjectsSaved& event) {
    unparker_.save(event);
    drains_.save(event);
  }

  void on(const SendFailed& event) {
    sends_.fail(event);
    unparker_.fail(event.send);
  }

  void on(const StockTaken& event) {
    drains_.stock_taken(event.id);
    unparker_.stock_taken(event.id);
  }

  void on(const ObjectsStuck& event) { drains_.list_stuck(event); }
  void on(const Probed& event) { prober_.finish(event); }
  void on(const Heard& event) { ledger_.hear(event.worker); }
  void on(const LedgerEvent auto& event) { ledger_.on(event); }

  bool has_planned_ = false;
  SendTracker sends_{state};
  Prober prober_{state};
  Unparker unparker_{state};
  Drains drains_{state, sends_, reports};
  Replanner replanner_{state, drains_, sends_, prober_};
  Ledger ledger_{state, drains_, std::bind_front(&Impl::give_up, this)};
};

Core::Core(Options options) : impl_(std::make_unique<Impl>(std::move(options))) {}

Core::~Core() = default;

Step Core::step(const Event& event, TimePoint now) { return impl_->step(event, now); }

const Policy& Core::policy() const { return impl_->state.options.policy; }

Status Core::status() const {
  Status status = impl_->reports.status();
  impl_->ledger().count(status.machines);
  return status;
}

std::optional<std::uint32_t> Core::target() const { return impl_->ledger().target(); }

std::vector<std::string> Core::why(const std::string& name) const {
  return why(name, std::bind_front(&Core::report, this));
}

std::vector<std::string> Core::why(const std::string& name, const FindReport& find_report) const {
  return impl_->ledger().why(name, find_report);
}

std::optional<DrainReport> Core::report(DrainId drain) const {
  return impl_->reports.report(drain);
}

std::optional<DrainId> Core::open_drain(WorkerId worker) const {
  const Drain* drain = impl_->state.drain_of(worker);
  if (drain == nullptr) return {};
  return drain->id;
}

std::vector<std::string> Core::notice_sources(WorkerId worker) const {
  const Drain* drain = impl_->state.drain_of(worker);
  return drain == nullptr ? std::vector<std::string>{} : drain->notices.sources();
}

std::vector<Share> Core::peers() const { return find_fallback_peers(impl_->state.fleet); }

std::optional<WorkerId> Core::place(std::uint64_t size, std::optional<WorkerId> only) const {
  return impl_->state.fleet.place(size, only);
}

}  // namespace sluice::core
