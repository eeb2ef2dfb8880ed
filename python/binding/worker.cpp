#include "sluice/worker.h"

#include <future>

#include "base/settings.h"
#include "base/units.h"
#include "python/binding/keys.h"
#include "python/binding/memory.h"
#include "python/binding/store_proxy.h"
#include "python/binding/task.h"
#include "worker/notices/settings.h"

namespace sluice::python {
namespace {

using namespace nb::literals;

struct Leaving {
  WorkerNotice notice;
  nb::object task;
};

struct Staying {};

void create_options(WorkerOptions* self, const std::string& name, std::uint64_t memory,
                    const std::string& coordinator, const std::string& listen,
                    const std::optional<std::string>& advertise, const std::string& secret,
                    bool insecure, const std::string& machine_id, const std::string& zone,
                    const std::string& credentials_command,
                    const std::optional<NamedTexts>& notice_settings, bool handle_sigterm) {
  WorkerOptions options{.name = name,
                        .memory = memory,
                        .coordinator = parse_endpoint(coordinator, kDefaultCoordinatorPort),
                        .listen = parse_endpoint(listen, 0),
                        .security = {secret, insecure},
                        .machine_id = machine_id,
                        .zone = zone,
                        .credentials_command = credentials_command};
  if (advertise) options.advertise = parse_endpoint(*advertise, 0);
  if (notice_settings) {
    options.spot_aware = read_settings(notices::settings(), *notice_settings);
    options.spot_aware->handle_sigterm = handle_sigterm;
  }
  new (self) WorkerOptions(std::move(options));
}

// A Worker that any of Python's threads may use and close. Every member needs the GIL.
class SharedWorker {
 public:
  SharedWorker(WorkerOptions options, std::shared_ptr<Mailbox> log, std::shared_ptr<Mailbox> events,
               std::shared_ptr<StoreProxy> store)
      : log_(std::move(log)), events_(std::move(events)), store_(std::move(store)) {
    options.store = store_;
    if (!store_) options.allocator = std::make_shared<CountingAllocator>();
    options.log = [this, sink = log_->log_sink()](LogLevel level, std::string_view line) {
      // The calls that `close` cuts short are no failures of the store.
      if (!store_ || !store_->is_closed()) sink(level, line);
    };
    if (events_) post_events(options, *events_);

    const auto destroyed = std::make_shared<std::promise<void>>();
    destroyed_ = destroyed->get_future();
    const GilRelease unlocked;
    worker_ = std::shared_ptr<Worker>(new Worker(options), [destroyed](const Worker* worker) {
      delete worker;
      destroyed->set_value();
    });
  }

  ~SharedWorker() { close(); }
  SharedWorker(const SharedWorker&) = delete;
  SharedWorker& operator=(const SharedWorker&) = delete;

  // Makes the call without the GIL, since it may wait for a thread that waits for the store.
  template <typename Call>
  auto with(Call call) const {
    std::shared_ptr<Worker> shared = open();
    const GilRelease unlocked;
    return call(*std::shared_ptr(std::move(shared)));
  }

  std::optional<SharedTask> try_start(Duration duration, std::uint64_t output_bytes) const {
    if (!worker_) return {};
    auto task = with([&](Worker& worker) { return worker.try_start({duration, output_bytes}); });
    return task ? std::optional<SharedTask>(std::move(*task)) : std::nullopt;
  }

  // It keeps the GIL, which a busy interpreter would take 5 ms to give back. It waits for nothing.
  [[nodiscard]] nb::object read(nb::handle key) const {
    auto object = open()->read(key_from_python(key));
    return object ? read_only_view(object->bytes, std::move(object->owner)) : nb::none();
  }

  void drain(std::optional<Duration> within) const {
    if (worker_) with([&](Worker& worker) { worker.drain(within); });
  }

  std::optional<WorkerExit> wait_for(Duration timeout) {
    if (!worker_) return exit_.value_or(WorkerExit::disconnected);
    if (const auto exit = with([&](Worker& worker) { return worker.wait_for(timeout); })) {
      exit_ = exit;
    }
    return exit_;
  }

  [[nodiscard]] bool is_closed() const { return !worker_; }

  // Returns once the worker is gone, for which the calls of other threads must have ended.
  void close() {
    // A later wait should still tell whether the worker had been released.
    wait_for(Duration::zero());
    if (!worker_) return;
    if (store_) store_->close();
    std::shared_ptr<Worker> ending = std::move(worker_);
    const GilRelease unlocked;
    ending.reset();
    destroyed_.wait();
  }

 private:
  static void post_events(WorkerOptions& options, Mailbox& events) {
    options.on_notice = [&events](const WorkerNotice& notice, Task task) {
      events.post([notice, kept = std::make_shared<Task>(std::move(task))] {
        return nb::cast(Leaving{notice, nb::cast(SharedTask(std::move(*kept)))});
      });
    };
    options.on_withdrawn = [&events] { events.post_message(Staying{}); };
  }

  [[nodiscard]] std::shared_ptr<Worker> open() const {
    if (!worker_) throw Error(Errc::invalid_argument, "the worker is closed");
    return worker_;
  }

  std::shared_ptr<Mailbox> log_;
  std::shared_ptr<Mailbox> events_;
  std::shared_ptr<StoreProxy> store_;
  std::shared_ptr<Worker> worker_;
  std::future<void> destroyed_;
  std::optional<WorkerExit> exit_;
};

// Python's time.monotonic() reads the same clock.
std::optional<Duration> monotonic_deadline(const WorkerNotice& notice) {
  if (!notice.deadline) return {};
  return notice.deadline->time_since_epoch();
}

}  // namespace

void bind_worker(nb::module_& module) {
  nb::enum_<WorkerExit>(module, "WorkerExit")
      .value("released", WorkerExit::released)
      .value("disconnected", WorkerExit::disconnected);
  nb::class_<WorkerNotice>(module, "WorkerNotice")
      .def_prop_ro("source", [](const WorkerNotice& notice) { return lenient_str(notice.source); })
      .def_prop_ro("deadline", monotonic_deadline)
      .def_ro("deadline_is_firm", &WorkerNotice::deadline_is_firm);
  nb::class_<Leaving>(module, "Leaving")
      .def_ro("notice", &Leaving::notice)
      .def_ro("task", &Leaving::task);
  const nb::class_<Staying> staying(module, "Staying");

  nb::class_<WorkerOptions>(module, "WorkerOptions")
      .def("__init__", create_options, "name"_a, "memory"_a, "coordinator"_a, "listen"_a,
           "advertise"_a.none(), "secret"_a, "insecure"_a, "machine_id"_a, "zone"_a,
           "credentials_command"_a, "notice_settings"_a.none(), "handle_sigterm"_a);

  nb::class_<SharedWorker>(module, "Worker")
      .def(nb::init<WorkerOptions, std::shared_ptr<Mailbox>, std::shared_ptr<Mailbox>,
                    std::shared_ptr<StoreProxy>>(),
           "options"_a, "log"_a, "events"_a.none(), "store"_a.none())
      .def("try_start", &SharedWorker::try_start)
      .def("read", &SharedWorker::read, "key"_a.none())
      .def("expect_checkpoint",
           [](const SharedWorker& self, std::uint64_t bytes) {
             self.with([&](Worker& worker) { worker.expect_checkpoint(bytes); });
           })
      .def("state", [](const SharedWorker& self) { return self.with(std::mem_fn(&Worker::state)); })
      .def("notice",
           [](const SharedWorker& self) { return self.with(std::mem_fn(&Worker::notice)); })
      .def("drain", &SharedWorker::drain, "within"_a.none())
      .def("wait_for", &SharedWorker::wait_for)
      .def_prop_ro("is_closed", &SharedWorker::is_closed)
      .def("close", &SharedWorker::close);
}

}  // namespace sluice::python
