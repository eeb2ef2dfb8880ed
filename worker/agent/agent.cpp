#include "worker/agent/agent.h"

#include <algorithm>
#include <iterator>
#include <random>
#include <set>
#include <utility>

#include "base/format.h"
#include "base/notices.h"
#include "base/overloaded.h"
#include "transfer/rpc/address.h"
#include "transfer/rpc/limits.h"
#include "worker/agent/coordinator_session.h"
#include "worker/agent/gate.h"
#include "worker/agent/log.h"
#include "worker/agent/puts.h"
#include "worker/agent/receipt_backlog.h"
#include "worker/agent/solo_drain.h"

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kTicksPerHeartbeat = 1s / kTickInterval;
constexpr Duration kDrainAloneAfter = 2s;
constexpr Duration kFleetReturnsWithin = 30s;
// A worker that holds anything waits for a coordinator for as long as it lives.
constexpr Duration kEmptyWorkerPatience = 10min;

const char* describe(WorkerState state) {
  switch (state) {
    case WorkerState::running:
      return "the drain is cancelled: running as before";
    case WorkerState::holding:
      return "holding: keeping the data and serving reads";
    case WorkerState::draining:
      return "draining: handing the data on";
  }
  return "in a state that this release does not know";
}

}  // namespace

class Agent::Impl final : private CoordinatorSession::Listener {
 public:
  Impl(Endpoint coordinator, ListObjects list_objects)
      : list_objects_(std::move(list_objects)), session_(std::move(coordinator), *this, outputs_) {}

  Outputs step(Input input, TimePoint now) {
    if (session_.is_stopped()) return {};
    now_ = now;
    session_.set_time(now);
    std::visit([this](auto& in) { this->handle(std::move(in)); }, input);
    if (!session_.is_stopped()) announce_notice();
    if (!session_.is_stopped()) update_solo_drain();
    if (!session_.is_stopped()) stop_tasks_if_due();
    return std::exchange(outputs_, {});
  }

  [[nodiscard]] bool takes_tasks() const { return !parking_ && !alone_ && !session_.is_stopped(); }
  [[nodiscard]] bool accepts_solo_sends() const { return !has_notice() && !session_.is_stopped(); }

  [[nodiscard]] WorkerState state() const {
    if (!has_notice()) return WorkerState::running;
    return alone_ || state_ == WorkerState::draining ? WorkerState::draining : WorkerState::holding;
  }

  [[nodiscard]] std::optional<WorkerNotice> notice() const {
    const Notices& first = own_notices_.empty() || own_notices_.deadline() != deadline()
                               ? learnt_notices_
                               : own_notices_;
    if (first.empty()) return {};
    const auto is_firm = [](const Notices& notices) {
      return !notices.deadline() || notices.is_firm();
    };
    return WorkerNotice{first.earliest_source(), deadline(),
                        deadline() && is_firm(own_notices_) && is_firm(learnt_notices_)};
  }

  Gate gate;

 private:
  // The session.

  void handle(input::Start start) {
    id_ = start.join.worker;
    if (!start.join.machine.empty()) machine_ = start.join.machine;
    parking_ = start.join.parking;
    has_own_store_ = start.join.has_own_store;
    wants_notice_task_ = start.wants_notice_task || has_own_store_;
    session_.start(std::move(start.join));
  }

  void handle(input::Tick /*tick*/) {
    session_.tick();
    notices_may_be_late_ |= session_.silence() >= kDelayedAfter;
    puts_.retry(now_);
    if (++ticks_ % kTicksPerHeartbeat == 0) send_load();
    give_up_if_useless();
  }

  void handle(const input::Connected& connected) { session_.on_connected(connected); }
  void handle(const input::Disconnected& disconnected) { session_.on_disconnected(disconnected); }
  void handle(input::Received received) { session_.on_received(std::move(received)); }

  void complete_join(control::Join& join) override {
    join.learnt = learnt_notices_.list(now_);
    for (const std::string& source : own_notices_.sources()) {
      std::erase_if(join.learnt, [&](const Notice& notice) { return notice.source == source; });
    }
    join.record = record_;
    join.machine = machine_;
    if (identified_) join.site = identified_->site;
  }

  // Notices go first, so that a leaver's copies never count as safe.
  void on_joined(bool new_epoch) override {
    if (new_epoch) {
      solo_.inherit_peers();
      coordinator_watches_ = false;
      fleet_has_returned_at_ = now_ + kFleetReturnsWithin;
      outputs_.emplace_back(control::Reserve{0});
      gate.admit({.open = !has_notice()}, now_);
    }
    // A coordinator that knows this worker already takes no machine id from its Join.
    if (identified_) session_.send(*identified_);
    send_notices();
    if (risk_) session_.send(*risk_);
    if (source_health_) session_.send(*source_health_);
    if (bucket_health_) session_.send(*bucket_health_);
    for (control::Stored& receipt : backlog_.take()) session_.send(std::move(receipt));
    if (has_own_store_) session_.send(store_totals_);
    send_load();
  }

  std::optional<std::vector<ObjectInfo>> list_part(std::size_t part) override {
    return list_objects_(part);
  }

  void on_ready() override {
    answer_syncs();
    puts_.retry(now_);
  }

  void on_message(control::Envelope envelope) override {
    if (envelope.request != 0) return puts_.on_answer(envelope);
    // A leaver must not go on relying on its peers' copies once it answers the coordinator.
    stop_solo_drain();
    if (notices_may_be_late_) send_notices();
    if (now_ >= fleet_has_returned_at_) solo_.drop_inherited_peers();
    std::visit(
        Overloaded{
            [&](const control::SetState& in) { set_state(in.state); },
            [&](const Admission& in) { gate.admit(in, now_); },
            [&](const control::Reserve& in) { outputs_.emplace_back(in); },
            [&](control::Remember& in) { record_ = std::move(in.record); },
            [&](control::Peers& in) { set_peers(std::move(in.peers)); },
            [&](control::Fallback& in) { set_fallback(std::move(in)); },
            [&](control::Probe& in) { start_probe(std::move(in)); },
            [&](control::Send& in) { start_send(std::move(in)); },
            [&](const control::Abort& in) { outputs_.emplace_back(output::AbortSends{in.send}); },
            [&](control::Erase& in) { erase(std::move(in)); },
            [&](const control::Watch& in) {
              coordinator_watches_ = in.all;
              watch_store();
            },
            [&](OneOf<control::Store, control::Find, control::UseBucket, control::Download,
                      control::Uploaded, control::Verify, control::Tombstone> auto& in) {
              outputs_.emplace_back(std::move(in));
            },
            [&](const control::Sync&) {
              ++syncs_due_;
              answer_syncs();
            },
            [&](const control::Release&) {
              log(outputs_, LogLevel::info, "released: the fleet needs nothing more from here");
              exit(WorkerExit::released);
            },
            [](const auto&) {},  // a heartbeat, or a message of a later release
        },
        envelope.message);
  }

  void on_closed() override {
    syncs_due_ = 0;
    puts_.on_connection_closed();
  }

  [[nodiscard]] std::vector<ObjectInfo> all_objects() const {
    std::vector<ObjectInfo> all;
    for (std::size_t part = 0; auto objects = list_objects_(part); ++part) {
      std::ranges::move(*objects, std::back_inserter(all));
    }
    return all;
  }

  // The store is listed once for each silence, because only a coordinator can empty it.
  void give_up_if_useless() {
    const bool overdue = session_.silence() >= kEmptyWorkerPatience;
    if (std::exchange(coordinator_overdue_, overdue) || !overdue) return;
    if (!all_objects().empty() || store_totals_.unreported.objects > 0) return;
    log(outputs_, LogLevel::error, "giving up: no coordinator for {}",
        format_duration(kEmptyWorkerPatience));
    exit(WorkerExit::disconnected);
  }

  void exit(WorkerExit reason) {
    session_.stop();
    outputs_.emplace_back(output::Exit{reason});
  }

  // Notices.

  void handle(Notice notice) {
    log(outputs_, LogLevel::warning, "notice from {}: {}", notice.source,
        notice.time_left ? format_duration(*notice.time_left) + " left" : "no deadline");
    own_notices_.add(notice, now_);
    withdrawn_sources_.erase(notice.source);
    solo_.skip_pause();
    // The coordinator would let an idle worker go, so it hears of the notice's task first.
    announce_notice();
    session_.send(std::move(notice));
  }

  // A notice tells the time that is left, so one that has waited on its way promises too much.
  void send_notices() {
    notices_may_be_late_ = false;
    for (Notice& notice : own_notices_.list(now_)) session_.send(std::move(notice));
  }

  void handle(control::Withdraw withdraw) {
    log(outputs_, LogLevel::info, "{} has withdrawn its notice", withdraw.source);
    own_notices_.withdraw(withdraw.source);
    learnt_notices_.withdraw(withdraw.source);
    withdrawn_sources_.insert(withdraw.source);
    if (!has_notice()) solo_.forget_drain();
    session_.send(std::move(withdraw));
  }

  void handle(control::RiskHint risk) { session_.send(risk_.emplace(risk)); }
  void handle(control::SourceHealth health) {
    session_.send(source_health_.emplace(std::move(health)));
  }

  void handle(control::MachineIdentified identified) {
    // A coordinator would refuse every later Join that had a value outside the limits.
    try {
      control::validate(identified);
    } catch (const Error& error) {
      return log(outputs_, LogLevel::warning, "ignoring what the platform says of this machine: {}",
                 error.what());
    }
    if (machine_.empty()) machine_ = identified.machine;
    session_.send(identified_.emplace(std::move(identified)));
  }

  void set_fallback(control::Fallback fallback) {
    learnt_notices_ = {};
    for (const Notice& notice : fallback.notices) {
      if (!withdrawn_sources_.contains(notice.source)) learnt_notices_.add(notice, now_);
    }
    solo_.set_plan(reachable(std::move(fallback.shares)));
  }

  void set_state(WorkerState state) {
    if (std::exchange(state_, state) != state) log(outputs_, LogLevel::info, "{}", describe(state));
    if (state != WorkerState::running) return;
    learnt_notices_ = {};
    withdrawn_sources_.clear();
    record_.clear();
    solo_.forget_drain();
  }

  [[nodiscard]] bool has_notice() const {
    return !own_notices_.empty() || !learnt_notices_.empty();
  }

  [[nodiscard]] std::optional<TimePoint> deadline() const {
    const auto own = own_notices_.deadline();
    const auto learnt = learnt_notices_.deadline();
    if (own && learnt) return std::min(*own, *learnt);
    return own ? own : learnt;
  }

  // The notice's task keeps the worker until a checkpoint is stored, and an own store is listed.
  void announce_notice() {
    if (id_ == 0 || std::exchange(is_announced_, has_notice()) == has_notice()) return;
    watch_store();
    if (!has_notice()) {
      outputs_.emplace_back(output::NoticeEnded{});
    } else if (wants_notice_task_) {
      gate.enter(checkpoint_bytes_);
      outputs_.emplace_back(output::NoticeBegan{notice().value(), checkpoint_bytes_});
    }
    send_load_if_changed();
  }

  // A leaver that has a replacement drains too, but works on for as long as its gate is open.
  void stop_tasks_if_due() {
    const bool is_due = state() == WorkerState::draining && (alone_ || !gate.admission(now_).open);
    if (!std::exchange(tasks_must_stop_, is_due) && is_due)
      outputs_.emplace_back(output::StopTasks{});
  }

  // Tasks and the store.

  void watch_store() {
    if (has_own_store_) outputs_.emplace_back(control::Watch{coordinator_watches_ || has_notice()});
  }

  void handle(input::CheckpointExpected checkpoint) {
    checkpoint_bytes_ = checkpoint.bytes;
    send_load_if_changed();
  }

  // A report that finds no connection needs no backlog, because Held makes up for it.
  void handle(control::StoreChanged changed) {
    store_totals_ = {.unreported = changed.unreported, .invalid = changed.invalid};
    for (const ObjectRef& object : changed.erased) forget_object(object);
    if (!changed.written.empty()) solo_.skip_pause();
    session_.send(std::move(changed));
  }

  void handle(input::LoadChanged changed) {
    readers_ = changed.readers;
    send_load_if_changed();
  }

  void handle(input::Put put) { puts_.add(std::move(put), now_); }
  void handle(const input::ResultStored& stored) { puts_.on_stored(stored, now_); }

  // The sender is about to rely on the copies here. An Erase that was sent while they were surplus
  // may still be on its way, and must not be obeyed.
  void handle(input::SoloOffered /*offered*/) {
    session_.count_as_started();
    session_.close_if_delayed();
  }

  void handle(control::Stored receipt) {
    session_.count_as_started();
    if (control::solo_sender(receipt.origin)) handle(input::SoloOffered{});
    solo_.skip_pause();
    if (session_.is_joined()) return session_.send(std::move(receipt));
    backlog_.add(std::move(receipt));
  }

  void handle(control::Damaged damaged) {
    forget_object(damaged.object);
    session_.send(std::move(damaged));
  }

  void handle(control::BucketHealth health) {
    session_.send(bucket_health_.emplace(std::move(health)));
  }

  void handle(OneOf<control::Unreadable, control::SendBusy, control::SendFailed, control::Uploaded,
                    control::Download, control::Verify> auto message) {
    session_.send(std::move(message));
  }

  void handle(input::Flushed flushed) {
    if (!session_.is_current(flushed.connection)) return;
    send_load_if_changed();
    session_.send(control::Synced{std::move(flushed.not_durable_because)});
  }

  void erase(control::Erase command) {
    for (const ObjectRef& object : command.objects) forget_object(object);
    outputs_.emplace_back(std::move(command));
  }

  void forget_object(const ObjectRef& object) {
    session_.omit_from_held(object);
    backlog_.remove(object);
    solo_.forget_object(object);
  }

  // No Sync is answered before the coordinator has heard of every object that is here.
  void answer_syncs() {
    for (; session_.is_ready() && syncs_due_ > 0; --syncs_due_) {
      outputs_.emplace_back(output::Flush{session_.connection()});
    }
  }

  [[nodiscard]] control::Load load() const {
    const Gate::Running running = gate.running();
    return {running.tasks, std::min(running.output_bytes, control::kLargestSize), readers_,
            is_announced_ ? 0 : checkpoint_bytes_};
  }

  void send_load() {
    reported_load_ = load();
    session_.send(reported_load_);
  }

  void send_load_if_changed() {
    if (load() != reported_load_) send_load();
  }

  // The coordinator's sends and probes.

  void start_send(control::Send send) {
    Endpoint peer = control::reach(std::move(send.peer), session_.coordinator());
    const SendTag tag{send.id, session_.connection(),
                      has_notice() ? solo_.watch(peer, send.objects) : 0};
    outputs_.emplace_back(output::StartSend{tag, std::move(peer), std::move(send.objects),
                                            send.to_bucket, send.receiver});
  }

  void handle(const input::SendEnded& ended) {
    const auto& [tag, error] = ended;
    solo_.end_send(tag.solo_number, error ? std::optional{error->code()} : std::nullopt);
    // The receiver reports what has arrived, and the coordinator knows already what it has aborted
    // or has had erased here.
    if (!error || error->code() == Errc::cancelled || error->code() == Errc::not_found) return;
    if (!session_.is_current(tag.connection)) return;
    session_.send(control::SendFailed{tag.id, error->what()});
  }

  void start_probe(control::Probe probe) {
    probe.peer = control::reach(std::move(probe.peer), session_.coordinator());
    outputs_.emplace_back(output::StartProbe{session_.connection(), std::move(probe)});
  }

  void handle(const input::ProbeEnded& ended) {
    if (session_.is_current(ended.connection)) session_.send(ended.result);
  }

  // The solo drain.

  void set_peers(std::vector<control::FallbackPeer> peers) {
    // Leavers that have no plan should not all begin with the same peers.
    std::ranges::shuffle(peers, std::minstd_rand(id_));
    solo_.set_peers(reachable(std::move(peers)));
    if (parking_) outputs_.emplace_back(output::FleetChanged{});
  }

  [[nodiscard]] std::vector<control::FallbackPeer> reachable(
      std::vector<control::FallbackPeer> peers) const {
    for (control::FallbackPeer& peer : peers) {
      peer.address = control::reach(std::move(peer.address), session_.coordinator());
    }
    return peers;
  }

  void update_solo_drain() {
    if (!has_notice() || session_.silence() < kDrainAloneAfter) return stop_solo_drain();
    if (!std::exchange(alone_, true)) {
      log(outputs_, LogLevel::warning, "no word from the coordinator for {}: draining without it",
          format_duration(session_.silence()));
    }

    const bool machine_goes = own_notices_.covers_machine() || learnt_notices_.covers_machine();
    solo_.avoid_machine(machine_goes ? machine_ : "");
    if (solo_.is_confirmed() && !must_wait_for_users()) {
      // The store is asked again, because the receipt of its latest commit may not be here yet.
      if (solo_.has_delivered(all_objects())) {
        log(outputs_, LogLevel::info, "drained: every object has a copy elsewhere");
        return exit(WorkerExit::released);
      }
      solo_.skip_pause();
    }
    if (solo_.needs_round(now_)) solo_.begin_round(all_objects(), deadline(), now_);
    for (SoloDrain::Send& send : solo_.next_sends(now_)) {
      const SendTag tag{.id = control::kSoloSend | id_, .solo_number = send.number};
      outputs_.emplace_back(
          output::StartSend{tag, std::move(send.peer), std::move(send.objects), send.to_bucket});
    }
  }

  // A task keeps a leaver for as long as it runs, and a reader until the deadline.
  [[nodiscard]] bool must_wait_for_users() const {
    return gate.running().tasks > 0 ||
           (readers_ > 0 && now_ < deadline().value_or(TimePoint::max()));
  }

  void stop_solo_drain() {
    if (!std::exchange(alone_, false)) return;
    log(outputs_, LogLevel::info, "no longer draining alone");
    outputs_.emplace_back(output::AbortSends{control::kSoloSend | id_});
    solo_.abandon_round();
  }

  ListObjects list_objects_;
  WorkerId id_ = 0;
  std::string machine_;
  bool parking_ = false;
  bool has_own_store_ = false;
  bool wants_notice_task_ = false;

  // The time and the outputs of the current step.
  TimePoint now_;
  Outputs outputs_;

  CoordinatorSession session_;
  Puts puts_{session_, gate, outputs_};
  ReceiptBacklog backlog_;
  std::uint64_t ticks_ = 0;
  std::uint64_t syncs_due_ = 0;
  bool coordinator_overdue_ = false;
  std::uint32_t readers_ = 0;
  std::uint64_t checkpoint_bytes_ = 0;
  control::Load reported_load_;
  control::StoreChanged store_totals_;
  bool coordinator_watches_ = false;
  // The latest reports of the notice sources and of the bucket's check, which each connection must
  // hear.
  std::optional<control::MachineIdentified> identified_;
  std::optional<control::RiskHint> risk_;
  std::optional<control::SourceHealth> source_health_;
  std::optional<control::BucketHealth> bucket_health_;

  Notices own_notices_;
  bool notices_may_be_late_ = false;
  // The notices of the latest Fallback, such as an operator's.
  Notices learnt_notices_;
  // A Fallback may cross a Withdraw on the wire, and must not bring the notice back.
  std::set<std::string> withdrawn_sources_;
  // What the application has last been told.
  bool is_announced_ = false;
  bool tasks_must_stop_ = false;
  WorkerState state_ = WorkerState::running;
  std::string record_;
  SoloDrain solo_;
  TimePoint fleet_has_returned_at_;
  bool alone_ = false;
};

Agent::Agent(Endpoint coordinator, ListObjects list_objects)
    : impl_(std::make_unique<Impl>(std::move(coordinator), std::move(list_objects))) {}

Agent::~Agent() = default;

Outputs Agent::step(Input input, TimePoint now) { return impl_->step(std::move(input), now); }

bool Agent::try_start_task(const TaskEstimate& estimate, TimePoint now) {
  return impl_->takes_tasks() && impl_->gate.try_enter(estimate, now);
}

void Agent::end_task(std::uint64_t bytes_not_produced) { impl_->gate.leave(bytes_not_produced); }

Admission Agent::admission(TimePoint now) const {
  return impl_->takes_tasks() ? impl_->gate.admission(now) : Admission{.open = false};
}

WorkerState Agent::state() const { return impl_->state(); }

std::optional<WorkerNotice> Agent::notice() const { return impl_->notice(); }

bool Agent::accepts_solo_sends() const { return impl_->accepts_solo_sends(); }

}  // namespace sluice::worker
