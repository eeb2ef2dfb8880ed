#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "sluice/allocator.h"
#include "sluice/log.h"
#include "sluice/notice.h"
#include "sluice/object_store.h"
#include "sluice/status.h"
#include "sluice/types.h"

namespace sluice {

class Task;

// Of the notices that stand for a worker, the one with the earliest deadline.
struct WorkerNotice {
  // Who gave it, such as "aws", "signal" or "operator".
  std::string source;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  // Someone who controls the kill has stated the deadline. Otherwise the end may come sooner.
  bool deadline_is_firm = false;
};

struct WorkerOptions {
  // Unique among the live workers of a fleet.
  std::string name;
  // The hard limit on the bytes of all its objects. With a `store`, it limits what Sluice adds,
  // and not what the application writes.
  std::uint64_t memory = 0;
  Endpoint coordinator{.port = kDefaultCoordinatorPort};
  Endpoint listen;
  // Where peers reach `listen`, if not at that address.
  std::optional<Endpoint> advertise;
  Security security;
  // If empty, the platform's id, or else the worker is a machine of its own.
  std::string machine_id;
  // If set, the worker watches for notices, and by default takes over the process's SIGTERM
  // while it lives, though not in a forked child.
  std::optional<NoticeOptions> spot_aware;
  // If null, the C++ heap. See also make_jemalloc_allocator.
  std::shared_ptr<Allocator> allocator;
  // If empty, nothing is logged.
  LogSink log;
  // If set, the worker parks: it keeps up to `memory` bytes in this folder, gets only what would
  // be lost otherwise, and takes no task.
  std::string park_dir;
  // The group of machines that tend to go together with this one. If empty, the platform's zone.
  std::string zone;
  // If set, the worker stands for the bucket at "s3://BUCKET/PREFIX", in which all workers then
  // park. It is on no machine and takes no task. `memory` limits the parked bytes, unless it is 0.
  std::string park_url;
  // Prints the credentials for the fleet's bucket, as AWS's `credential_process` does. If empty,
  // they are those of AWS's usual variables.
  std::string credentials_command;
  // If set, the worker's objects are those of this store, and `allocator` is not used.
  std::shared_ptr<ObjectStore> store;
  // Called when the worker begins to leave. The task keeps it from being released, so that a
  // checkpoint can be stored, here or on a thread that takes the task. Both callbacks run in order
  // on a thread of their own, may block, and may run before the constructor has returned. They
  // must not destroy the worker. What they throw is logged.
  std::function<void(const WorkerNotice&, Task)> on_notice;
  // Called when the last notice has been withdrawn, and the worker stays.
  std::function<void()> on_withdrawn;
};

// What the host expects of a task. A leaving worker takes it only if there is time and room.
struct TaskEstimate {
  Duration duration{};
  std::uint64_t output_bytes = 0;
};

// A task that the work gate has admitted. While it exists its worker is not released, even after
// the deadline. Not thread-safe. It may outlive the worker.
class Task {
 public:
  ~Task();
  Task(Task&&) noexcept;
  Task& operator=(Task&&) noexcept;

  // Stores a result on the task's worker, and returns once the fleet can read it. Throws
  // Errc::no_room if it does not fit, and Errc::cancelled if its worker has left. It fails after
  // 30 s without a coordinator.
  void put(const std::string& key, std::span<const std::byte> bytes,
           std::optional<Duration> recompute = {});

  // Like `put`, but `fill` writes the result in place. It is called at most once, on this thread.
  // If it throws, nothing is stored and the exception passes through.
  void write(const std::string& key, std::size_t size,
             const std::function<void(std::span<std::byte>)>& fill,
             std::optional<Duration> recompute = {});

  // A stop is requested once the worker takes no more tasks and hands on its data, which under a
  // deadline is the latest safe moment. The task should then store what it has, and end. The plan
  // allows for sending its `output_bytes`, but the time to produce them comes out of the margin.
  // Stop callbacks run on one of the worker's threads, and must not block.
  [[nodiscard]] std::stop_token stop_token() const;

 private:
  friend class Worker;
  class Impl;
  explicit Task(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

// An object in its worker's own memory.
struct LocalObject {
  std::span<const std::byte> bytes;
  // Keeps `bytes` valid and unchanged, even if the object or the worker goes. It may keep the
  // memory of neighbouring objects too, so copy a small object that is needed for long.
  std::shared_ptr<const void> owner;
};

enum class WorkerExit {
  released,      // drained: it holds nothing that the fleet needs
  disconnected,  // it holds nothing, and has found no coordinator for ten minutes; or another
                 // fleet has taken over its bucket
};

// Holds objects for a fleet, and hands them on when it has to leave, even without a coordinator. It
// joins again by itself after a broken connection. Thread-safe.
class Worker {
 public:
  // Joins the fleet before it returns. Throws Error if it cannot, or is refused.
  explicit Worker(const WorkerOptions& options);
  // Leaves at once, without draining. It waits for a callback that is running.
  ~Worker();

  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // The work gate. Returns nothing if the task should run elsewhere. A holding worker takes tasks
  // that should end in time and whose output has room, or none with WhileHolding::pause. So does
  // one that drains because its replacement has joined, until it is idle or its latest safe moment
  // comes. A worker that drains for another reason takes none.
  [[nodiscard]] std::optional<Task> try_start(const TaskEstimate& estimate = {});

  // Returns this worker's newest copy of `key`, or nothing if it has none. It asks nobody, so an
  // overwrite or removal from elsewhere shows a moment later. Errc::invalid_argument if the worker
  // parks or has an ObjectStore.
  [[nodiscard]] std::optional<LocalObject> read(const std::string& key) const;

  // Says how much `on_notice` would store, so that forecasts and plans count it. It replaces the
  // previous figure.
  void expect_checkpoint(std::uint64_t bytes);

  [[nodiscard]] WorkerState state() const;
  // Returns nothing while the worker is not leaving.
  [[nodiscard]] std::optional<WorkerNotice> notice() const;

  // Gives notice for this worker. `within` is an assumed deadline; without it, there is no hold.
  // The notice has the source "worker", and cannot be withdrawn. It is not async-signal-safe.
  void drain(std::optional<Duration> within = {});

  // Waits for the worker to leave the fleet. Returns nothing if it is still there at `timeout`.
  std::optional<WorkerExit> wait_for(Duration timeout);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice
