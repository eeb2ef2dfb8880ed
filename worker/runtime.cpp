#include "worker/runtime.h"

#include <algorithm>
#include <functional>
#include <random>
#include <utility>

#include "base/format.h"
#include "base/memory_limit.h"
#include "base/overloaded.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/limits.h"
#include "worker/store/bucket/reader.h"

namespace sluice::worker {
namespace {

TimePoint now() { return std::chrono::steady_clock::now(); }

WorkerId random_worker_id() {
  std::random_device source;
  return std::uniform_int_distribution<WorkerId>{1, control::kSoloSend - 1}(source);
}

// It is only a warning, because swap or an allocator of the program's own may hold the rest.
void warn_if_over_limit(std::uint64_t memory, const Logger& log) {
  const auto limit = find_memory_limit();
  if (!limit || memory < limit->bytes) return;
  log(LogLevel::warning,
      "this worker's memory of {} does not fit within {} ({}), so it may be killed as it fills",
      format_size(memory), limit->name, format_size(limit->bytes));
}

constexpr const char* kHasNoBucket = "the worker cannot use the bucket";

}  // namespace

Runtime::Runtime(const WorkerOptions& options, std::shared_ptr<bucket::Catalog> catalog,
                 Listener listener)
    : log_(options.log),
      listener_(std::move(listener)),
      coordinator_(options.coordinator),
      credentials_command_(options.credentials_command),
      loop_(options.security, log_),
      tick_timer_(loop_.make_timer()),
      agent_(coordinator_, [this](std::size_t part) { return storage_->list(part); }),
      catalog_(std::move(catalog)),
      storage_(Storage::make(
          options, catalog_.get(),
          {.on_report = [this] { report_soon(); },
           .on_damaged = [this](ObjectRef object) { post(control::Damaged{std::move(object)}); },
           .on_solo_offer = [this] { return on_solo_offer(); }})),
      engine_(std::in_place,
              transfer::EngineOptions{.listen = options.listen,
                                      .security = options.security,
                                      .log = log_,
                                      .on_readers_changed = [this] { report_soon(); }},
              storage_->source(), *storage_) {}

Runtime::~Runtime() { stop(); }

void Runtime::join(const WorkerOptions& options, const std::string& machine,
                   std::optional<Duration> grace, Site site) {
  const Endpoint bound = engine_->endpoint();
  Endpoint address = options.advertise.value_or(bound);
  if (address.port == 0) address.port = bound.port;
  control::Join join{.worker = random_worker_id(),
                     .name = options.name,
                     .machine = machine,
                     .memory = options.memory,
                     .address = std::move(address),
                     .parking = catalog_ || !options.park_dir.empty(),
                     .grace = grace,
                     .disk_rate = storage_->disk_rate(),
                     .site = std::move(site),
                     .knows_buckets = true,
                     .has_own_store = options.store != nullptr,
                     // An application's store may block, which the loop must not.
                     .takes_values = !options.store && !catalog_ && options.park_dir.empty()};
  if (catalog_) {
    join.bucket = catalog_->address();
    join.highest_version = catalog_->highest_floor();
  }
  control::validate(join);
  if (!join.parking) warn_if_over_limit(join.memory, log_);
  post(input::Start{std::move(join), options.on_notice != nullptr});
  loop_.post([this] {
    report_posted_ = false;
    report();
    tick();
  });

  // The agent's timeouts bound this wait.
  std::unique_lock lock(wait_mutex_);
  changed_.wait(lock, [this] { return started_ || exit_; });
  if (started_ && started_->error) throw Error(*started_->error);
}

void Runtime::stop() {
  set_exit(WorkerExit::disconnected);
  loop_.stop();
  channel_.reset();
  bucket_.reset();
  engine_.reset();
}

void Runtime::post(Input input) {
  loop_.post([this, posted = std::move(input)]() mutable {
    report();
    step(std::move(posted));
  });
}

std::optional<std::stop_token> Runtime::try_start_task(const TaskEstimate& estimate) {
  std::unique_lock lock(agent_mutex_);
  if (!agent_.try_start_task(estimate, now())) return {};
  std::stop_token token = stop_tasks_.get_token();
  lock.unlock();
  report_soon();
  return token;
}

void Runtime::put(const control::BeginPut& request, std::span<const std::byte> bytes,
                  std::uint64_t expected_bytes) {
  const auto copy = [bytes](const transfer::Slot& slot) {
    std::copy_n(bytes.data(), bytes.size(), slot.bytes.data());
  };
  run_put(request, copy, expected_bytes);
}

// An attempt that follows a broken connection copies what the previous one has stored.
void Runtime::write(const control::BeginPut& request, const Fill& fill,
                    std::uint64_t expected_bytes) {
  std::optional<transfer::Slot> latest;
  const auto fill_once = [&](const transfer::Slot& slot) {
    const std::optional<transfer::Slot> previous = std::exchange(latest, slot);
    if (!previous) return fill(slot.bytes);
    const std::optional<transfer::Payload> payload = storage_->contents_of(*previous);
    if (!payload || payload->info.size != request.size) {
      throw Error(Errc::cancelled, fmt::format("\"{}\" was removed or replaced while it was stored",
                                               printable(request.key)));
    }
    std::byte* next = slot.bytes.data();
    for (const auto part : payload->parts) next = std::copy_n(part.data(), part.size(), next);
  };
  run_put(request, fill_once, expected_bytes);
}

// The bytes are written on the task's own thread, so that a large result does not hold up the loop.
void Runtime::run_put(const control::BeginPut& request, const FillAttempt& fill,
                      std::uint64_t expected_bytes) {
  control::validate(request);
  const PutId id = ++last_put_;
  PutStep next = post_and_wait(id, input::Put{id, request, expected_bytes});
  while (const auto* result = std::get_if<output::StoreResult>(&next)) {
    std::optional<input::ResultStored> stored;
    try {
      stored = store(*result, fill);
    } catch (...) {
      // The agent gives the put up as it does one that has not fitted.
      post(input::ResultStored{id, 0});
      throw;
    }
    next = post_and_wait(id, *stored);
  }
  if (const auto& error = std::get<output::PutEnded>(next).error) throw Error(*error);
}

// A leaver's task counts as running until the fleet has heard of what it has left in an own store.
void Runtime::end_task(std::uint64_t bytes_not_produced) {
  const auto end = [this, bytes_not_produced] {
    {
      const std::scoped_lock lock(agent_mutex_);
      agent_.end_task(bytes_not_produced);
    }
    report_soon();
  };
  state() == WorkerState::running ? end() : storage_->when_reported(end);
}

WorkerState Runtime::state() {
  const std::scoped_lock lock(agent_mutex_);
  return agent_.state();
}

std::optional<WorkerNotice> Runtime::notice() {
  const std::scoped_lock lock(agent_mutex_);
  return agent_.notice();
}

std::optional<WorkerExit> Runtime::wait_for(Duration timeout) {
  std::unique_lock lock(wait_mutex_);
  changed_.wait_for(lock, std::min(timeout, kLongestDuration),
                    [this] { return exit_.has_value(); });
  return exit_;
}

void Runtime::step(Input input) {
  std::unique_lock lock(agent_mutex_);
  Outputs outputs = agent_.step(std::move(input), now());
  lock.unlock();
  for (Output& output : outputs) execute(output);
}

void Runtime::tick() {
  tick_timer_->set(now() + kTickInterval, [this] { tick(); });
  if (catalog_) watch_bucket();
  step(input::Tick{});
}

void Runtime::watch_bucket() {
  if (catalog_->has_lost_prefix()) return set_exit(WorkerExit::disconnected);
  std::string failure = catalog_->failure();
  if (std::exchange(bucket_failure_, failure) != failure)
    step(control::BucketHealth{std::move(failure)});
}

void Runtime::report() {
  for (Report& report : storage_->take_reports()) {
    std::visit([this](auto& kind) { step(std::move(kind)); }, report);
  }
  step(input::LoadChanged{engine_->readers()});
}

void Runtime::connect(ConnectionId connection) {
  const auto on_closed = [this, connection](const Error& cause) {
    channel_.reset();
    step(input::Disconnected{connection, cause});
  };
  const auto on_frame = [this, connection](std::span<const std::uint64_t> frame) {
    receive({connection, control::decode(frame)});
  };
  loop_.connect(
      coordinator_,
      [this, connection, on_frame, on_closed](std::unique_ptr<transfer::Channel> channel) {
        if (wait_for(Duration::zero())) return;  // the worker has left meanwhile
        channel_ = std::move(channel);
        channel_->start(on_frame, on_closed);
        step(input::Connected{connection, channel_->local()});
      },
      on_closed);
}

void Runtime::receive(input::Received received) {
  const std::scoped_lock lock(receive_mutex_);
  if (std::exchange(solo_offered_, false)) step(input::SoloOffered{});
  step(std::move(received));
}

void Runtime::execute(Output& output) {
  std::visit(
      Overloaded{
          [&](const output::Connect& out) { connect(out.connection); },
          [&](const output::Disconnect&) { channel_.reset(); },
          [&](const output::Transmit& out) {
            channel_->send(control::encode(out.envelope.message, out.envelope.request));
          },
          [&](output::Started& out) {
            const std::scoped_lock lock(wait_mutex_);
            started_ = std::move(out);
            changed_.notify_all();
          },
          [&](const output::StoreResult& out) { wake_put(out.put, out); },
          [&](const output::PutEnded& out) { wake_put(out.put, out); },
          [&](OneOf<output::StartSend, output::StartProbe> auto& out) { start(std::move(out)); },
          [&](const output::AbortSends& out) {
            engine_->abort(out.id);
            if (bucket_) bucket_->abort(out.id);
          },
          [&](const output::Flush& out) {
            storage_->flush(
                [this, out](const std::string& why) { post(input::Flushed{out.connection, why}); });
          },
          [&](const output::Log& out) { log_(out.level, "{}", out.line); },
          [&](const output::Exit& out) {
            tick_timer_->cancel();
            if (out.reason == WorkerExit::released) storage_->clear();
            set_exit(out.reason);
          },
          [&](output::NoticeBegan& out) {
            std::unique_lock lock(agent_mutex_);
            std::stop_token token = stop_tasks_.get_token();
            lock.unlock();
            listener_.on_notice(std::move(out.notice), out.checkpoint_bytes, std::move(token));
          },
          [&](output::NoticeEnded) {
            if (listener_.on_withdrawn) listener_.on_withdrawn();
          },
          [&](output::StopTasks) { stop_tasks(); },
          [&](const control::Watch& out) { storage_->watch(out); },
          [&](const control::Find& out) { storage_->find(out); },
          [&](const control::Store& out) {
            // Without room there is no receipt, and the writer takes over.
            std::ignore = store({.object = out.object}, [&](const transfer::Slot& slot) {
              out.value.copy(reinterpret_cast<char*>(slot.bytes.data()), slot.bytes.size());
            });
          },
          [&](const control::Erase& out) {
            for (const ObjectRef& object : out.objects) {
              storage_->erase(object);
              if (bucket_) bucket_->forget(object);
            }
          },
          [&](const control::Reserve& out) { storage_->set_reserved(out.bytes); },
          [&](const control::UseBucket& out) { use_bucket(out.address); },
          [&](const control::Download& out) {
            if (bucket_) return bucket_->download(out);
            post(control::SendFailed{out.send, kHasNoBucket});
          },
          [&](output::FleetChanged) {
            if (catalog_) catalog_->scan_soon();
          },
          [&](const control::Uploaded& out) {
            if (catalog_) catalog_->adopt(out.segment, out.send);
          },
          [&](const control::Verify& out) {
            if (catalog_) bucket::verify(*catalog_, out.objects, log_);
          },
          [&](const control::Tombstone& out) {
            if (catalog_) catalog_->add_tombstone(out.key, out.floor);
          },
      },
      output);
}

void Runtime::start(output::StartSend send) {
  if (catalog_) {
    control::Download download{send.tag.id, send.receiver};
    for (const ObjectRef& object : send.objects) {
      if (auto parked = catalog_->find(object)) download.objects.push_back(std::move(*parked));
    }
    // Only a coordinator can pass this on, so the bucket makes no solo drain.
    if (send.receiver != 0) post(std::move(download));
  } else if (!send.to_bucket) {
    engine_->send({transfer::Origin::Kind::drain, send.tag.id}, send.peer, std::move(send.objects),
                  [this, tag = send.tag](std::optional<Error> error) {
                    post(input::SendEnded{tag, std::move(error)});
                  });
  } else if (bucket_) {
    bucket_->upload(send);
  } else {
    post(input::SendEnded{send.tag, Error(Errc::refused, kHasNoBucket)});
  }
}

void Runtime::start(const output::StartProbe& probe) {
  const auto done = [this, probe](const std::optional<ProbeResult>& result) {
    post(input::ProbeEnded{probe.connection, {probe.probe.id, result}});
  };
  if (!probe.probe.to_bucket) {
    return engine_->probe(probe.probe.peer, probe.probe.duration, probe.probe.most_bytes, done);
  }
  bucket_ ? bucket_->probe(probe.probe, done) : done({});
}

void Runtime::use_bucket(const BucketAddress& address) {
  if (bucket_ && bucket_->address() == address) return;
  try {
    bucket_.reset();
    bucket_ = std::make_unique<BucketClient>(address, credentials_command_, *storage_,
                                             std::bind_front(&Runtime::post, this), log_);
  } catch (const Error& error) {
    log_(LogLevel::error, "this worker cannot park in the bucket: {}", error.what());
    post(control::BucketHealth{error.what()});
  }
}

void Runtime::wake_put(PutId put, PutStep next) {
  const std::scoped_lock lock(wait_mutex_);
  const auto waiter = put_waiters_.find(put);
  if (waiter == put_waiters_.end()) return;
  waiter->second.next = std::move(next);
  waiter->second.woken.notify_one();
}

// A stop cannot be taken back, so the tasks that start after a withdrawal need another source.
void Runtime::stop_tasks() {
  std::unique_lock lock(agent_mutex_);
  std::stop_source source = std::exchange(stop_tasks_, {});
  lock.unlock();
  source.request_stop();
}

// However many changes come before the loop gets to it, they make one report.
void Runtime::report_soon() {
  if (report_posted_.exchange(true)) return;
  loop_.post([this] {
    report_posted_ = false;
    report();
  });
}

bool Runtime::on_solo_offer() {
  const std::scoped_lock receive_lock(receive_mutex_);
  const std::scoped_lock agent_lock(agent_mutex_);
  if (!agent_.accepts_solo_sends()) return false;
  solo_offered_ = true;
  return true;
}

// The agent's timeouts bound this wait.
Runtime::PutStep Runtime::post_and_wait(PutId put, Input input) {
  std::unique_lock lock(wait_mutex_);
  PutWaiter& waiter = put_waiters_[put];
  lock.unlock();
  post(std::move(input));
  lock.lock();
  waiter.woken.wait(lock, [&] { return waiter.next || exit_; });
  std::optional<PutStep> next = std::move(waiter.next);
  put_waiters_.erase(put);
  if (!next) throw Error(Errc::cancelled, "the task was abandoned: its worker has left the fleet");
  return std::move(*next);
}

input::ResultStored Runtime::store(const output::StoreResult& result, const FillAttempt& fill) {
  const transfer::Origin origin{transfer::Origin::Kind::write, result.object.version};
  auto slot = storage_->reserve(result.object, origin);
  if (!slot) return {result.put, storage_->room_for_writes()};
  if (!slot->complete) fill(*slot);
  storage_->commit({std::move(*slot)}, origin);
  return {result.put};
}

void Runtime::set_exit(WorkerExit reason) {
  stop_tasks();
  const std::scoped_lock lock(wait_mutex_);
  if (!exit_) exit_ = reason;
  changed_.notify_all();
  for (auto& [put, waiter] : put_waiters_) waiter.woken.notify_one();
}

}  // namespace sluice::worker
