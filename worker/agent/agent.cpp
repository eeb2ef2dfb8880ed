#include "worker/agent/agent.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/format.h"
#include "base/overloaded.h"
#include "transfer/rpc/limits.h"

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kTicksPerHeartbeat = 1s / Membership::kTick;
constexpr Duration kGoAloneAfter = 2s;
// How long a task's result waits for a coordinator.
constexpr Duration kWritePatience = 30s;
// A worker that holds anything waits for as long as it lives.
constexpr Duration kEmptyWorkerPatience = 10min;

TimePoint now() { return std::chrono::steady_clock::now(); }

std::optional<Errc> code_of(const std::optional<Error>& error) {
  return error ? std::optional{error->code()} : std::nullopt;
}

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

Agent::Agent(const WorkerOptions& options)
    : log_(options.log),
      session_(options.security, log_),
      heartbeat_(session_.loop().make_timer()),
      storage_(Storage::make(options, {.on_receipt = [this] { report_soon(); },
                                       .on_damaged =
                                           [this](ObjectRef object) {
                                             session_.loop().post([this, damaged = control::Damaged{
                                                                             std::move(object)}] {
                                               if (membership_.joined()) session_.send(damaged);
                                             });
                                           }})),
      door_(storage_->sink()),
      engine_(std::in_place,
              transfer::EngineOptions{.listen = options.listen,
                                      .security = options.security,
                                      .log = log_,
                                      .on_readers_changed = [this] { report_soon(); }},
              storage_->source(), door_),
      membership_(session_,
                  {.on_joined = [this] { on_joined(); },
                   .holdings = [this] { return storage_->list(); },
                   .on_holdings_reported =
                       [this] {
                         holdings_reported_ = true;
                         answer_syncs();
                       },
                   .on_command = std::bind_front(&Agent::obey, this),
                   .on_lost = std::bind_front(&Agent::on_lost, this)},
                  log_) {
  if (!options.park_dir.empty()) gate_.shut();
}

Agent::~Agent() { stop(); }

void Agent::join(const WorkerOptions& options, const std::string& machine,
                 std::optional<Duration> grace) {
  session_.loop().post([this] { tick(); });
  membership_.join(options, machine, grace, storage_->disk_rate(), engine_->endpoint());
}

// Notices go first, so that a leaver's copies never count as safe.
void Agent::on_joined() {
  holdings_reported_ = false;
  syncs_due_ = 0;
  storage_->set_reserved(0);
  return_from_boat();
  gate_.admit({.open = notices_.empty()}, now());
  for (const Notice& notice : notices_.list(now())) session_.send(notice);
  if (risk_.at_risk) session_.send(risk_);
  if (!blind_.why.empty()) session_.send(blind_);
  reported_load_ = {};
  report();
}

void Agent::on_lost(const Error& cause) {
  if (wait_for(Duration::zero())) return;
  log_(LogLevel::warning, "out of the fleet for now, and keeping its data: {}", cause.what());
}

void Agent::answer_syncs() {
  for (; holdings_reported_ && syncs_due_ > 0; --syncs_due_) {
    storage_->flush(
        [this, self = membership_.incarnation()] { reply_soon(self, control::Synced{}); });
  }
}

void Agent::stop() {
  end(WorkerExit::disconnected);
  session_.stop();
  engine_.reset();
}

void Agent::give_notice(const Notice& notice) {
  control::validate(notice);
  log_(LogLevel::warning, "notice from {}: {}", notice.source,
       notice.time_left ? format_duration(*notice.time_left) + " left" : "no deadline");
  session_.loop().post([this, notice, heard_at = now()] {
    notices_.hear(notice, heard_at);
    door_.set_leaving(true);
    if (membership_.joined()) session_.send(notice);
  });
}

void Agent::withdraw_notice(const std::string& source) {
  log_(LogLevel::info, "{} has withdrawn its notice", source);
  session_.loop().post([this, source] {
    notices_.withdraw(source);
    door_.set_leaving(!notices_.empty());
    if (notices_.empty()) return_from_boat();
    if (membership_.joined()) session_.send(control::Withdraw{source});
  });
}

void Agent::set_at_risk(bool at_risk) {
  session_.loop().post([this, at_risk] {
    risk_ = {at_risk};
    if (membership_.joined()) session_.send(risk_);
  });
}

void Agent::set_blind(const std::string& why) {
  session_.loop().post([this, why] {
    blind_ = {why};
    if (membership_.joined()) session_.send(blind_);
  });
}

bool Agent::try_start_task(const TaskEstimate& estimate) {
  if (!gate_.try_enter(estimate, now())) return false;
  report_soon();
  return true;
}

void Agent::store_result(const control::BeginPut& put, std::span<const std::byte> bytes,
                         std::uint64_t expected_bytes) {
  try {
    const TimePoint give_up_at = now() + kWritePatience;
    while (!membership_.wait_until_joined(give_up_at) || !try_write(put, bytes)) {
      if (now() < give_up_at && !wait_for(Membership::kTick)) continue;
      throw Error(Errc::unreachable,
                  fmt::format("cannot store \"{}\": no coordinator for {}", printable(put.key),
                              format_duration(kWritePatience)));
    }
  } catch (const Error&) {
    if (!wait_for(Duration::zero())) throw;
    throw Error(Errc::cancelled, "the task was abandoned: its worker has left the fleet");
  }
  gate_.produced(expected_bytes);
  report_soon();
}

void Agent::end_task(std::uint64_t bytes_not_produced) {
  gate_.leave(bytes_not_produced);
  report_soon();
}

std::optional<WorkerExit> Agent::wait_for(Duration timeout) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, std::min(timeout, kLongestDuration), [this] { return exit_.has_value(); });
  return exit_;
}

// Returns false if the connection ends meanwhile. Another attempt gets a higher version.
bool Agent::try_write(const control::BeginPut& put, std::span<const std::byte> bytes) try {
  const std::uint64_t version = session_.call<control::Placement>(put).version;
  const transfer::Origin origin{transfer::Origin::Kind::write, version};
  auto slot = storage_->sink().reserve({put.key, version, put.size, put.recompute}, origin);
  if (!slot) {
    session_.call(control::EndPut{.version = version, .sent = false});
    throw Error(Errc::no_room, fmt::format("cannot store \"{}\" ({}): its worker has room for {}",
                                           printable(put.key), format_size(put.size),
                                           format_size(storage_->room_for_writes())));
  }
  std::ranges::copy(bytes, slot->bytes.begin());
  storage_->sink().commit({std::move(*slot)}, origin);
  session_.call(control::EndPut{.version = version, .sent = true});
  return true;
} catch (const Error& error) {
  if (error.code() == Errc::no_room || error.code() == Errc::invalid_argument ||
      membership_.wait_until_joined(now()))
    throw;
  return false;
}

void Agent::obey(control::Message message) {
  std::visit(Overloaded{
                 [&](const control::SetState& in) { set_state(in.state); },
                 [&](control::Peers& in) {
                   // Leavers that have no plan should not all begin with the same peers.
                   std::ranges::shuffle(in.peers, std::minstd_rand(membership_.incarnation()));
                   for (control::FallbackPeer& peer : in.peers)
                     peer.address = session_.reach(peer.address);
                   solo_.set_peers(std::move(in.peers));
                 },
                 [&](control::Fallback& in) {
                   notices_.learn(in.notices, now());
                   door_.set_leaving(true);
                   for (control::FallbackPeer& share : in.shares)
                     share.address = session_.reach(share.address);
                   solo_.set_plan(std::move(in.shares));
                 },
                 [&](const Admission& admission) { gate_.admit(admission, now()); },
                 [&](const control::Reserve& in) { storage_->set_reserved(in.bytes); },
                 [&](const control::Probe& in) { probe(in); },
                 [&](control::Send& in) { send_objects(std::move(in)); },
                 [&](const control::Abort& in) { engine_->abort(in.send); },
                 [&](const control::Erase& in) {
                   for (const ObjectRef& object : in.objects) storage_->erase(object);
                 },
                 [&](const control::Sync&) {
                   ++syncs_due_;
                   answer_syncs();
                 },
                 [&](const control::Release&) {
                   log_(LogLevel::info, "released: the fleet needs nothing more from here");
                   end(WorkerExit::released);
                 },
                 [](const auto&) {},  // from a later release
             },
             message);
}

void Agent::set_state(WorkerState state) {
  log_(LogLevel::info, "{}", describe(state));
  if (state != WorkerState::running) return;
  notices_.learn({}, now());
  door_.set_leaving(!notices_.empty());
  return_from_boat();
  solo_.forget_drain();
}

void Agent::send_objects(control::Send send) {
  const Endpoint peer = session_.reach(send.peer);
  const SoloDrain::Ticket ticket = notices_.empty() ? 0 : solo_.watch(peer, send.objects);
  engine_->send({transfer::Origin::Kind::drain, send.id}, peer, std::move(send.objects),
                [this, ticket, id = send.id,
                 self = membership_.incarnation()](const std::optional<Error>& error) {
                  session_.loop().post(
                      [this, ticket, code = code_of(error)] { solo_.end_trip(ticket, code); });
                  // The receiver reports what has arrived. And the coordinator knows already what
                  // it has aborted, or has had erased here.
                  if (!error || error->code() == Errc::cancelled) return;
                  if (error->code() == Errc::not_found) return;
                  reply_soon(self, control::SendFailed{id, error->what()});
                });
}

void Agent::probe(const control::Probe& probe) {
  engine_->probe(session_.reach(probe.peer), probe.duration,
                 [this, id = probe.id,
                  self = membership_.incarnation()](const std::optional<ProbeResult>& result) {
                   reply_soon(self, control::Probed{id, result});
                 });
}

void Agent::tick() {
  if (wait_for(Duration::zero())) return;
  heartbeat_->set(now() + Membership::kTick, [this] { tick(); });
  membership_.tick();
  if (++ticks_ % kTicksPerHeartbeat == 0 && membership_.joined()) session_.send(reported_load_);

  const Duration silence = membership_.silence();
  if (silence < kGoAloneAfter || membership_.incarnation() == 0) return return_from_boat();
  if (!notices_.empty() && !alone_as_) {
    log_(LogLevel::warning, "no word from the coordinator for {}: draining without it",
         format_duration(silence));
    alone_as_ = control::kSoloSend | membership_.incarnation();
    gate_.admit({.open = false}, now());
  }
  row();
  if (silence == kEmptyWorkerPatience && storage_->list().empty()) {
    log_(LogLevel::error, "giving up: no coordinator for {}", format_duration(silence));
    end(WorkerExit::disconnected);
  }
}

void Agent::row() {
  if (!alone_as_) return;
  const auto deadline = notices_.deadline();
  const bool in_use = gate_.running().tasks > 0 || engine_->readers() > 0;
  if (solo_.all_saved() && (!in_use || (deadline && now() >= *deadline))) {
    if (end(WorkerExit::released)) log_(LogLevel::info, "drained: its peers have every object");
    return;
  }
  if (solo_.needs_round(now())) solo_.begin_round(storage_->list(), deadline, now());
  for (SoloDrain::Trip& trip : solo_.next_trips(now())) {
    engine_->send({transfer::Origin::Kind::drain, *alone_as_}, trip.peer, std::move(trip.objects),
                  [this, ticket = trip.ticket](const std::optional<Error>& error) {
                    session_.loop().post([this, ticket, code = code_of(error)] {
                      solo_.end_trip(ticket, code);
                      row();
                    });
                  });
  }
}

void Agent::return_from_boat() {
  if (!alone_as_) return;
  log_(LogLevel::info, "no longer draining alone");
  engine_->abort(*std::exchange(alone_as_, {}));
  solo_.abandon_round();
}

void Agent::report() {
  // Receipts wait for the next coordinator.
  if (!membership_.joined()) return;
  // The load is read first, so that a task is never seen to end before its result is seen.
  const Gate::Running running = gate_.running();
  const control::Load load{running.tasks, std::min(running.output_bytes, control::kLargestSize),
                           engine_->readers()};
  for (control::Stored& receipt : storage_->take_receipts()) session_.send(std::move(receipt));
  if (std::exchange(reported_load_, load) != load) session_.send(load);
}

// However many changes come before the loop gets to it, they make one report.
void Agent::report_soon() {
  if (report_posted_.exchange(true)) return;
  session_.loop().post([this] {
    report_posted_ = false;
    report();
  });
}

void Agent::reply_soon(WorkerId incarnation, control::Message message) {
  session_.loop().post([this, incarnation, reply = std::move(message)] {
    if (!membership_.joined() || membership_.incarnation() != incarnation) return;
    report();
    session_.send(reply);
  });
}

bool Agent::end(WorkerExit exit) {
  gate_.shut();
  membership_.give_up();
  const std::lock_guard lock(mutex_);
  if (exit_) return false;
  exit_ = exit;
  ended_.notify_all();
  return true;
}

}  // namespace sluice::worker
