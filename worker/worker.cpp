#include "sluice/worker.h"

#include <algorithm>
#include <functional>
#include <mutex>
#include <utility>

#include "sluice/client.h"
#include "transfer/rpc/limits.h"
#include "worker/notice_callbacks.h"
#include "worker/notices/watcher.h"
#include "worker/runtime.h"
#include "worker/store/bucket/address.h"
#include "worker/store/bucket/catalog.h"

namespace sluice {
namespace {

std::shared_ptr<bucket::Catalog> open_catalog(const WorkerOptions& options) {
  if (options.park_url.empty()) return nullptr;
  const Logger log(options.log);
  return std::make_shared<bucket::Catalog>(
      bucket::find_access(bucket::parse_address(options.park_url), options.credentials_command,
                          log),
      bucket::kNativeFolder, log);
}

WorkerOptions with_bucket_defaults(WorkerOptions options) {
  if (options.park_url.empty()) return options;
  if (!options.park_dir.empty() || options.spot_aware || !options.machine_id.empty()) {
    throw Error(Errc::invalid_argument,
                "a worker with park_url takes no park_dir, spot_aware or machine_id");
  }
  if (options.memory == 0) options.memory = control::kLargestSize;
  return options;
}

}  // namespace

class Task::Impl {
 public:
  Impl(const std::shared_ptr<worker::Runtime>& runtime, std::uint64_t expected_bytes,
       std::stop_token stop)
      : runtime_(runtime), expected_bytes_(expected_bytes), stop_token_(std::move(stop)) {}

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    if (const auto runtime = runtime_.lock()) runtime->end_task(expected_bytes_);
  }

  // `how` is Runtime::put or Runtime::write.
  void store(auto how, const control::BeginPut& put, const auto& source) {
    const auto runtime = runtime_.lock();
    if (!runtime) throw Error(Errc::cancelled, "the task was abandoned: its worker is gone");
    const std::uint64_t accounted = std::min(expected_bytes_, put.size);
    std::invoke(how, *runtime, put, source, accounted);
    expected_bytes_ -= accounted;
  }

  [[nodiscard]] std::stop_token stop_token() const { return stop_token_; }

 private:
  std::weak_ptr<worker::Runtime> runtime_;
  // What is left of the estimate.
  std::uint64_t expected_bytes_;
  std::stop_token stop_token_;
};

Task::Task(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Task::~Task() = default;
Task::Task(Task&&) noexcept = default;
Task& Task::operator=(Task&&) noexcept = default;

void Task::put(const std::string& key, std::span<const std::byte> bytes,
               std::optional<Duration> recompute) {
  impl_->store(&worker::Runtime::put, {key, bytes.size(), recompute}, bytes);
}

void Task::write(const std::string& key, std::size_t size,
                 const std::function<void(std::span<std::byte>)>& fill,
                 std::optional<Duration> recompute) {
  impl_->store(&worker::Runtime::write, {key, size, recompute}, fill);
}

std::stop_token Task::stop_token() const { return impl_->stop_token(); }

class Worker::Impl {
 public:
  explicit Impl(const WorkerOptions& options)
      : runtime(std::make_shared<worker::Runtime>(
            options, open_catalog(options),
            worker::Runtime::Listener{std::bind_front(&Impl::on_notice, this), [this] {
                                        if (callbacks_) callbacks_->withdrawn();
                                      }})) {
    if (options.on_notice || options.on_withdrawn) callbacks_.emplace(options);
  }

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    watcher_.reset();
    runtime->stop();
  }

  void start(const WorkerOptions& options) {
    std::string machine = options.machine_id;
    Site site{options.zone};
    if (options.spot_aware) {
      watcher_.emplace(*options.spot_aware, Logger{options.log});
      watcher_->start(
          {.on_notice = std::bind_front(&Impl::give_notice, this),
           .on_withdrawn =
               [this](const std::string& source) { runtime->post(control::Withdraw{source}); },
           .on_risk = [this](bool at_risk) { runtime->post(control::RiskHint{at_risk}); },
           .on_health =
               [this](const std::string& why) { runtime->post(control::SourceHealth{why}); },
           .on_identified =
               [this, zone = options.zone](const std::string& id, Site found) {
                 if (!zone.empty()) found.zone = zone;
                 runtime->post(control::MachineIdentified{id, std::move(found)});
               }});
      if (machine.empty()) machine = watcher_->machine_id();
      site = watcher_->site(options.zone);
    }
    runtime->join(options, machine, watcher_ ? std::optional(watcher_->grace()) : std::nullopt,
                  std::move(site));
    if (options.spot_aware && options.spot_aware->acknowledge) {
      acknowledge_ = std::bind_front(&Impl::acknowledge, this, options, machine);
    }
  }

  void give_notice(const Notice& notice) const {
    control::validate(notice);
    runtime->post(notice);
  }

  [[nodiscard]] Task make_task(std::uint64_t output_bytes, std::stop_token stop) const {
    return Task(std::make_unique<Task::Impl>(runtime, output_bytes, std::move(stop)));
  }

  void after_release() {
    if (acknowledge_) std::call_once(acknowledged_, acknowledge_);
  }

  const std::shared_ptr<worker::Runtime> runtime;

 private:
  // Without a callback the task ends here.
  void on_notice(WorkerNotice notice, std::uint64_t output_bytes, std::stop_token stop) {
    Task task = make_task(output_bytes, std::move(stop));
    if (callbacks_) callbacks_->notice(std::move(notice), std::move(task));
  }

  // The release has closed the worker's own connection, so it asks as a client.
  void acknowledge(const WorkerOptions& options, const std::string& machine) {
    try {
      const Status status = Client(options.coordinator, options.security).status();
      if (watcher_) watcher_->drained(machine, status.drained_machines);
    } catch (const Error& error) {
      Logger{options.log}(LogLevel::warning, "cannot acknowledge the notice: {}", error.what());
    }
  }

  std::optional<notices::Watcher> watcher_;
  std::function<void()> acknowledge_;
  std::once_flag acknowledged_;
  std::optional<worker::NoticeCallbacks> callbacks_;
};

Worker::Worker(const WorkerOptions& options) {
  if (options.store && !(options.park_dir.empty() && options.park_url.empty())) {
    throw Error(Errc::invalid_argument, "a worker that parks takes no store");
  }
  const WorkerOptions full = with_bucket_defaults(options);
  // A wrong option is named before any socket is opened.
  control::validate(control::Join{.worker = 1,
                                  .name = options.name,
                                  .machine = options.machine_id,
                                  .memory = full.memory,
                                  .address = options.advertise.value_or(options.listen),
                                  .site = {options.zone}});
  impl_ = std::make_unique<Impl>(full);
  impl_->start(full);
}

Worker::~Worker() = default;

std::optional<Task> Worker::try_start(const TaskEstimate& estimate) {
  const TaskEstimate bounded{estimate.duration,
                             std::min(estimate.output_bytes, control::kLargestSize)};
  std::optional<std::stop_token> stop = impl_->runtime->try_start_task(bounded);
  if (!stop) return std::nullopt;
  return impl_->make_task(bounded.output_bytes, std::move(*stop));
}

std::optional<LocalObject> Worker::read(const std::string& key) const {
  return impl_->runtime->read(key);
}

void Worker::expect_checkpoint(std::uint64_t bytes) {
  control::validate(control::Load{.checkpoint_bytes = bytes});
  impl_->runtime->post(worker::input::CheckpointExpected{bytes});
}

WorkerState Worker::state() const { return impl_->runtime->state(); }

std::optional<WorkerNotice> Worker::notice() const { return impl_->runtime->notice(); }

void Worker::drain(std::optional<Duration> within) {
  impl_->give_notice({.source = "worker", .time_left = within});
}

std::optional<WorkerExit> Worker::wait_for(Duration timeout) {
  const auto exit = impl_->runtime->wait_for(timeout);
  if (exit == WorkerExit::released) impl_->after_release();
  return exit;
}

}  // namespace sluice
