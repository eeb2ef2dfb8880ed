#include "coordinator/core/core.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "base/format.h"
#include "coordinator/core/drain/fallback.h"
#include "coordinator/core/drain/replanner.h"
#include "coordinator/core/drain/status.h"
#include "coordinator/core/machines/ledger.h"
#include "coordinator/core/members/placement.h"
#include "coordinator/core/objects/surplus.h"
#include "coordinator/core/protect/protector.h"
#include "coordinator/core/protect/status.h"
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

// A host that hears of workers at second hand steps only after an answer, so it is never cut off.
Duration longest_isolation(const LedgerOptions& ledger) {
  return ledger.trusts_listing ? Duration{} : ledger.fleet.boot_timeout;
}

}  // namespace

// Routes each event to the parts that it concerns.
class Core::Impl {
 public:
  explicit Impl(Options options) : context_(validated(std::move(options))) {}

  Step step(const Event& event, TimePoint now) {
    SLUICE_CHECK(now >= context_.now());
    context_.begin_step(now);
    if (context_.options().ledger.leases) ledger_.excuse(leases_.advance(now));
    std::visit([this](const auto& alternative) { route(alternative); }, event);
    // Planning and sending are each worth a step of their own.
    if (!std::exchange(has_planned_, false)) {
      for (const WorkerId sender : sends_.pump()) drains_.note_first_byte(sender);
    }
    for (const WorkerId worker : drains_.take_changed()) {
      ledger_.follow(worker);
      surplus_.review(worker);
    }
    return {context_.end_step(), wake_at()};
  }

  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] const Ledger& ledger() const { return ledger_; }
  [[nodiscard]] const SpareDrops& spare_drops() const { return spare_drops_; }

 private:
  [[nodiscard]] std::optional<TimePoint> wake_at() const {
    if (sends_.has_work()) return context_.now();
    std::optional<TimePoint> earliest;
    for (const auto time :
         {leases_.wake_at(), ledger_.wake_at(), replanner_.wake_at(), prober_.wake_at(),
          unparker_.wake_at(), surplus_.wake_at(), reports_.wake_at(), losses_.wake_at(),
          copies_.next_aging(), protector_.wake_at()}) {
      if (time) earliest = std::clamp(*time, context_.now(), earliest.value_or(TimePoint::max()));
    }
    return earliest;
  }

  // An event about a worker that is no member is late, and is ignored.
  template <typename Kind>
  void route(const Kind& event) {
    if constexpr (requires { event.worker; } &&
                  !OneOf<Kind, WorkerJoined, Usage, ObjectsLost, NotReturned>) {
      if (members_.find(event.worker) == nullptr) return;
    }
    on(event);
  }

  void on(const Tick& /*event*/) {
    const auto due = [&](std::optional<TimePoint> time) { return time && *time <= context_.now(); };
    while (const auto worker = leases_.expired()) {
      give_up(*worker, Exit::silent,
              "no heartbeat for " + format_duration(context_.options().ledger.fleet.lease));
    }
    if (due(ledger_.wake_at())) ledger_.run();
    if (due(unparker_.wake_at())) unparker_.run();
    if (due(replanner_.wake_at())) {
      replanner_.replan();
      spare_drops_.follow_plan();
      prober_.run_soon();
      has_planned_ = true;
    } else if (due(copies_.next_aging())) {
      copies_.age();
    } else if (due(protector_.wake_at())) {
      protector_.run();
      has_planned_ = true;
    } else if (!sends_.has_work() && due(prober_.wake_at())) {
      sends_.give_up_stalled();
      sampler_.run();
      prober_.run();
    }
    if (due(surplus_.wake_at())) surplus_.run();
    if (due(reports_.wake_at())) reports_.run();
    if (due(losses_.wake_at())) losses_.run();
  }

  // Who is a member.

  void on(const WorkerJoined& event) {
    const Member* known = members_.find(event.worker);
    if (known != nullptr && known->contact != Contact::restored) return;
    losses_.on(event);
    if (known == nullptr && !may_join(event)) return;

    const Member& member = add(event, event.returning ? Contact::joining : Contact::connected);
    context_.note(LogLevel::info, {"joined", event.name},
                  fmt::format("{} has joined, with {}{}", event.name,
                              member.is_bucket() ? member.bucket : format_size(event.memory),
                              event.parking ? " for parking" : ""));
    if (const auto record = drain_to_restore(event)) drains_.restore(*record);
    if (!member.is_bucket()) ledger_.join(member);
    if (!event.supervisor.empty()) drains_.inherit_notices(member.id);
    // In a wave, real objects are about to measure the newcomer.
    if (!event.returning && !member.is_bucket() && drains_.all().empty())
      prober_.measure_newcomer(member.id);
    if (member.parking) {
      unparker_.add(member.id);
      if (!member.leaving) copies_.list(member.id);
    } else if (!event.returning && !member.leaving) {
      expected_.joined();
      replanner_.consider_as_replacement(member.id);
    }
  }

  bool may_join(const WorkerJoined& event) {
    const Member* namesake = members_.named(event.name);
    if (namesake != nullptr && namesake->suspect() && !event.returning) {
      give_up(namesake->id, Exit::silent, "a new worker has taken its name");
    }
    auto reason = ledger_.objection(event);
    if (!reason) reason = members_.objection(event);
    if (!reason) return true;
    context_.note(LogLevel::warning, {"join_refused", event.name}, event.name + " may not join",
                  *reason);
    context_.issue(Refuse{event.worker, std::move(*reason)});
    return false;
  }

  // The later of the record that this core has kept, and the one that the worker has brought.
  // A worker that has missed its Release drains again too, since it may have had objects since.
  [[nodiscard]] std::optional<DrainRecord> drain_to_restore(const WorkerJoined& event) const {
    if (!event.returning) return {};
    const auto brings_later = [&](DrainId id, bool hold_is_over) {
      return event.drain && std::pair(event.drain->report.id, event.drain->hold_is_over) >
                                std::pair(id, hold_is_over);
    };
    if (const Drain* open = drains_.find(event.worker)) {
      return brings_later(open->id, open->phase != Phase::holding) ? event.drain : std::nullopt;
    }
    const DrainRecord* ended = reports_.latest_of(event.worker);
    if (ended == nullptr) return event.drain;
    const bool was_cancelled = ended->report.outcome == DrainOutcome::cancelled;
    if (brings_later(ended->report.id, ended->hold_is_over || was_cancelled)) return event.drain;
    return was_cancelled ? std::nullopt : std::optional(*ended);
  }

  void on(const DrainsRestored& event) {
    for (const DrainRecord& record : event.drains) {
      if (record.report.outcome != DrainOutcome::running) reports_.keep(record);
    }
    for (const DrainRecord& record : event.drains) {
      if (record.report.outcome != DrainOutcome::running) continue;
      if (const Member* namesake = members_.named(record.report.worker)) {
        give_up(namesake->id, Exit::silent, "a later worker has taken its name");
      }
      add({record.worker, record.report.worker, record.machine}, Contact::restored);
      drains_.restore(record);
    }
  }

  const Member& add(const WorkerJoined& worker, Contact contact) {
    links_.try_emplace(worker.worker);
    const Member& member = members_.add(worker, contact);
    on(Heard{member.id});
    return member;
  }

  void on(const Disconnected& event) {
    const Member& member = members_.at(event.worker);
    if (member.suspect()) return;
    members_.set_contact(member.id, Contact::disconnected);
    // The bucket's worker ends just before its coordinator does.
    context_.note(member.is_bucket() ? LogLevel::debug : LogLevel::info, {"suspect", member.name},
                  member.name + " is suspect", event.cause);
    sends_.stop_sending_from(member.id);
    sends_.avoid(member.id);
    prober_.cancel(member.id);
  }

  void on(const Resumed& event) {
    const Member& member = members_.at(event.worker);
    if (member.contact == Contact::disconnected) {
      context_.note(LogLevel::info, {"resumed", member.name}, member.name + " has resumed");
    }
    losses_.on(event);
    drains_.reconcile(event);
    members_.set_contact(member.id, Contact::connected);
    drains_.resume(member.id);
    context_.issue(Reserve{member.id, member.reserved});
    replanner_.repeat_for(member.id);
    prober_.run_soon();
    surplus_.review(member.id);
  }

  void on(const WorkerLost& event) { remove(event.worker, Exit::dead); }

  void give_up(WorkerId worker, Exit exit, const std::string& cause) {
    const std::string& name = members_.at(worker).name;
    context_.note(LogLevel::warning, {"worker_lost", name}, "lost worker " + name, cause);
    context_.issue(Refuse{worker, "the coordinator gave it up: " + cause});
    remove(worker, exit);
  }

  void remove(WorkerId worker, Exit exit) {
    const Member& member = members_.at(worker);
    std::optional<Drain> drain;
    if (member.leaving) {
      drain = drains_.at(worker);
      members_.keep_for_successor(member, drain->notices);
      drains_.close(worker, exit == Exit::released ? Ending::released : Ending::lost);
      losses_.depart(member, *reports_.find(drain->id));
    } else {
      losses_.depart(member);
    }
    ledger_.depart(member, drain, exit);
    sends_.forget(worker);
    sends_.stop_sending_to(worker);
    prober_.cancel(worker);
    unparker_.remove(worker);
    copies_.forget(worker);
    leases_.end(worker);
    links_.erase(worker);
    members_.remove(worker);
  }

  // What members report.

  void on(const MachineIdentified& event) {
    const Member& member = members_.at(event.worker);
    if (event.machine.empty() || !member.machine.empty() || member.is_bucket()) return;
    context_.note(LogLevel::info, {"identified", member.name},
                  fmt::format("{} is on machine {}", member.name, event.machine));
    members_.on(event);
    drains_.share_machine_notices(member.id);
    ledger_.move_to_machine(member);
    surplus_.review(member.id);
  }

  void on(const Usage& event) {
    const Member* member = members_.find(event.worker);
    if (member == nullptr) {
      return context_.issue(Refuse{event.worker, "it is not a member of the fleet"});
    }
    const bool was_busy = member->busy();
    members_.on(event);
    if (was_busy || member->busy()) ledger_.note_activity(member->id);
    drains_.advance(member->id);
    spare_drops_.review(*member);
  }

  void on(const CopiesReported& event) {
    const KnownCopies::Changes changes = copies_.on(event);
    for (const auto& object : changes.resized) sends_.resize(object);
    for (const auto& object : changes.left_sends) sends_.finish(object, event.holders);
    // The arrivals that the plan has foreseen need no new one.
    if (changes.objects > changes.left_sends.size()) context_.request_plan();
    drains_.on(event);
    for (const WorkerId holder : changes.holders) {
      drains_.advance(holder);
      if (changes.has_surplus) surplus_.review(holder);
    }
  }

  void on(const Synced& event) {
    surplus_.on(event);
    evictor_.on(event);
    spare_drops_.on(event);
    if (drains_.on(event)) remove(event.worker, Exit::released);
  }

  // Word from the bucket does not show that the host can still hear its workers.
  void on(const Heard& event) {
    if (context_.options().ledger.leases && !members_.at(event.worker).is_bucket())
      leases_.renew(event.worker);
  }

  void on(const Expected& event) {
    expected_.announce(event, context_.now());
    context_.request_plan();
  }

  void on(const SentAlone& event) { drains_.notice_solo_drain(event.worker); }
  void on(const Noticed& event) { drains_.notice(event.worker, event.notice); }
  void on(const NoticeWithdrawn& event) { drains_.withdraw(event.worker, event.source); }
  void on(const ObjectsFound& event) { reports_.on(event); }
  void on(const OneOf<CostsUnknown, WorkRestarted> auto& event) { drains_.on(event); }
  void on(const OneOf<SendFailed, SendBusy> auto& event) { sends_.on(event); }
  void on(const OneOf<ObjectsLost, WorkersAwaited, NotReturned, NoLongerLost, LossesForgotten,
                      LossesRestored> auto& event) {
    losses_.on(event);
  }
  void on(const Probed& event) { prober_.on(event); }
  void on(const OneOf<SiteReported, Retiring, RiskHinted, SourceHealth, BucketHealth> auto& event) {
    members_.on(event);
  }
  void on(const LedgerEvent auto& event) { ledger_.on(event); }

  Context context_;
  Members members_{context_};
  ExpectedWorkers expected_;
  Leases leases_{context_.options().ledger.fleet.lease,
                 longest_isolation(context_.options().ledger)};
  Links links_;
  KnownCopies copies_{context_, members_};
  SurplusCopies surplus_{context_, members_, copies_};
  SendTracker sends_{context_, members_, links_, copies_};
  Reports reports_{context_, members_, copies_, sends_};
  Drains drains_{context_, members_, links_, copies_, sends_, reports_};
  Losses losses_{context_, members_, copies_};
  const View view_{context_, members_, expected_, leases_, links_,
                   copies_,  sends_,   reports_,  drains_, losses_};
  Prober prober_{context_, links_, view_};
  Sampler sampler_{context_, view_, sends_, prober_};
  Unparker unparker_{context_, view_};
  Evictor evictor_{context_, view_};
  Replanner replanner_{context_, view_, members_, drains_, sends_, evictor_, sampler_, unparker_};
  SpareDrops spare_drops_{context_, view_, sends_};
  Protector protector_{context_, view_, members_, copies_, sends_, prober_, spare_drops_};
  Ledger ledger_{context_, view_, drains_, expected_,
                 [this](WorkerId worker) { give_up(worker, Exit::dead, "its machine is gone"); }};
  bool has_planned_ = false;
};

Core::Core(Options options) : impl_(std::make_unique<Impl>(std::move(options))) {}

Core::~Core() = default;

const Core::Impl& Core::intact() const {
  SLUICE_CHECK(impl_ != nullptr);
  return *impl_;
}

Step Core::step(const Event& event, TimePoint now) {
  SLUICE_CHECK(impl_ != nullptr);
  try {
    return impl_->step(event, now);
  } catch (...) {
    impl_.reset();
    throw;
  }
}

const Policy& Core::policy() const { return intact().view().context.policy(); }

Status Core::status() const {
  Status status = make_status(intact().view());
  intact().ledger().count(status.machines);
  add_protection(intact().view(), status);
  return status;
}

std::vector<Loss> Core::losses() const { return intact().view().losses.list(SIZE_MAX); }

bool Core::is_lost(const std::string& key) const {
  return intact().view().losses.objects().contains(key);
}

std::vector<ObjectInfo> Core::lost_objects(std::size_t first, std::size_t limit) const {
  return intact().view().losses.objects().slice(first, limit);
}

std::optional<std::uint32_t> Core::target() const { return intact().ledger().target(); }

std::vector<std::string> Core::why(const std::string& name) const {
  return intact().ledger().why(name);
}

std::optional<DrainReport> Core::report(DrainId drain) const {
  return find_report(intact().view(), drain);
}

std::optional<DrainId> Core::open_drain(WorkerId worker) const {
  const Drain* drain = intact().view().drains.find(worker);
  return drain == nullptr ? std::nullopt : std::optional(drain->id);
}

std::vector<std::string> Core::notice_sources(WorkerId worker) const {
  const Drain* drain = intact().view().drains.find(worker);
  return drain == nullptr ? std::vector<std::string>{} : drain->notices.sources();
}

bool Core::has_lasting_copy(const std::string& key, WorkerId beside) const {
  return intact().view().copies.has_lasting_copy(key, beside);
}

std::vector<Forecast> Core::forecast(const std::vector<Exposure>& wave) const {
  return forecast_wave(intact().view(), wave);
}

std::vector<Share> Core::fallback_peers() const {
  return find_fallback_peers(intact().view().members);
}

std::optional<WorkerId> Core::place(std::uint64_t size, std::optional<WorkerId> only) const {
  return place_write(intact().view(), size, only);
}

std::optional<WorkerId> Core::place_second(std::uint64_t size, WorkerId first) const {
  return place_second_copy(intact().view(), size, first);
}

bool Core::is_making_room(WorkerId worker) const {
  const Member* member = intact().view().members.find(worker);
  return member != nullptr && intact().spare_drops().is_making_room(*member);
}

}  // namespace sluice::core
