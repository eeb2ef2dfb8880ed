#include "worker/agent.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/format.h"
#include "base/overloaded.h"
#include "transfer/control/limits.h"

namespace sluice::worker {
namespace {

constexpr std::chrono::seconds kHeartbeatInterval{1};

TimePoint now() { return std::chrono::steady_clock::now(); }

WorkerId new_incarnation() {
  std::random_device source;
  return std::uniform_int_distribution<WorkerId>{1}(source);
}

// `route` is this end of the control connection, which the rest of the fleet can likely reach too.
Endpoint advertised(const std::optional<Endpoint>& chosen, const Endpoint& bound,
                    const Endpoint& route) {
  Endpoint address = chosen.value_or(bound);
  if (address.port == 0) address.port = bound.port;
  // Over loopback, the wildcard stays, and tells peers to look where they find the coordinator.
  const bool loopback = route.host.starts_with("127.") || route.host == "::1";
  if (control::is_wildcard(address) && !loopback) address.host = route.host;
  return address;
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
                                             send_soon(control::Damaged{std::move(object)});
                                           }})),
      engine_(std::in_place,
              transfer::EngineOptions{.listen = options.listen,
                                      .security = options.security,
                                      .log = log_,
                                      .on_readers_changed = [this] { report_soon(); }},
              storage_->source(), storage_->sink()) {
  if (!options.park_dir.empty()) gate_.shut();
}

Agent::~Agent() { stop(); }

void Agent::join(const WorkerOptions& options, const std::string& machine) {
  const Endpoint route = session_.connect(
      options.coordinator,
      {.on_message = std::bind_front(&Agent::obey, this), .on_closed = [this](const Error& cause) {
         if (end(WorkerExit::disconnected) && joined_) {
           log_(LogLevel::error, "out of the fleet: {}", cause.what());
         }
       }});
  const Endpoint address = advertised(options.advertise, engine_->endpoint(), route);
  session_.call(control::Join{new_incarnation(), options.name, machine, options.memory, address,
                              !options.park_dir.empty()});
  log_(LogLevel::info, "worker {} joined {} with {}, serving on {}", options.name,
       format_endpoint(options.coordinator), format_size(options.memory), format_endpoint(address));

  session_.loop().post([this] {
    joined_ = true;
    pass_on_notices();
    if (risk_.at_risk) session_.send(risk_);
    if (!blind_.why.empty()) session_.send(blind_);
    report();
    beat();
  });
  report_holdings();
}

void Agent::report_holdings() {
  const std::vector<ObjectInfo> objects = storage_->list();
  for (auto first = objects.begin(); first != objects.end();) {
    const auto last = std::ranges::next(first, control::kPageObjects, objects.end());
    session_.call(control::Held{{std::exchange(first, last), last}});
  }
  session_.loop().post([this] {
    holdings_reported_ = true;
    answer_syncs();
  });
}

void Agent::answer_syncs() {
  for (; holdings_reported_ && syncs_due_ > 0; --syncs_due_) {
    storage_->flush([this] {
      session_.loop().post([this] {
        report();
        session_.send(control::Synced{});
      });
    });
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
  session_.loop().post([this, heard = HeardNotice{notice, now()}] {
    unsent_notices_.push_back(heard);
    if (joined_) pass_on_notices();
  });
}

void Agent::withdraw_notice(const std::string& source) {
  log_(LogLevel::info, "{} has withdrawn its notice", source);
  session_.loop().post([this, source] {
    std::erase_if(unsent_notices_, [&](const auto& held) { return held.notice.source == source; });
    if (joined_) session_.send(control::Withdraw{source});
  });
}

void Agent::set_at_risk(bool at_risk) {
  session_.loop().post([this, at_risk] {
    risk_ = {at_risk};
    if (joined_) session_.send(risk_);
  });
}

void Agent::set_blind(const std::string& why) {
  session_.loop().post([this, why] {
    blind_ = {why};
    if (joined_) session_.send(blind_);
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
    write(put, bytes);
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

void Agent::write(const control::BeginPut& put, std::span<const std::byte> bytes) {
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
}

void Agent::obey(control::Message message) {
  std::visit(
      Overloaded{
          [&](const control::SetState& in) { log_(LogLevel::info, "{}", describe(in.state)); },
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

void Agent::send_objects(control::Send send) {
  engine_->send({transfer::Origin::Kind::drain, send.id}, session_.reach(send.peer),
                std::move(send.objects), [this, id = send.id](const std::optional<Error>& error) {
                  // The receiver reports what has arrived. And the coordinator knows already what
                  // it has aborted, or has had erased here.
                  if (!error || error->code() == Errc::cancelled) return;
                  if (error->code() == Errc::not_found) return;
                  send_soon(control::SendFailed{id, error->what()});
                });
}

void Agent::probe(const control::Probe& probe) {
  engine_->probe(session_.reach(probe.peer), probe.duration,
                 [this, id = probe.id](const std::optional<ProbeResult>& result) {
                   send_soon(control::Probed{id, result});
                 });
}

void Agent::pass_on_notices() {
  for (auto& [notice, heard_at] : std::exchange(unsent_notices_, {})) {
    if (notice.time_left) *notice.time_left -= now() - heard_at;
    session_.send(notice);
  }
}

void Agent::beat() {
  session_.send(reported_load_);
  heartbeat_->set(now() + kHeartbeatInterval, [this] { beat(); });
}

void Agent::report() {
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
    if (joined_) report();
  });
}

void Agent::send_soon(control::Message message) {
  session_.loop().post([this, posted = std::move(message)] { session_.send(posted); });
}

bool Agent::end(WorkerExit exit) {
  gate_.shut();
  const std::lock_guard lock(mutex_);
  if (exit_) return false;
  exit_ = exit;
  ended_.notify_all();
  return true;
}

}  // namespace sluice::worker
