#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "sluice/allocator.h"
#include "sluice/log.h"
#include "sluice/notice.h"
#include "sluice/types.h"

namespace sluice {

struct WorkerOptions {
  // Unique among the live workers of a fleet.
  std::string name;
  // The hard limit on the bytes of all its objects.
  std::uint64_t memory = 0;
  Endpoint coordinator{.port = kDefaultCoordinatorPort};
  Endpoint listen;
  // Where peers reach `listen`, if not at that address.
  std::optional<Endpoint> advertise;
  Security security;
  // If empty, the platform's id, or else the worker is a machine of its own.
  std::string machine_id;
  // If set, the worker watches for notices, and takes over the process's SIGTERM.
  std::optional<NoticeOptions> spot_aware;
  // If null, the C++ heap.
  std::shared_ptr<Allocator> allocator;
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
  // Errc::no_room if it does not fit, and Errc::cancelled if its worker has left.
  void put(const std::string& key, std::span<const std::byte> bytes,
           std::optional<Duration> recompute = {});

 private:
  friend class Worker;
  class Impl;
  explicit Task(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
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
  // Leaves at once, without draining.
  ~Worker();

  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // The work gate. Returns nothing if the task should run elsewhere.
  [[nodiscard]] std::optional<Task> try_start(const TaskEstimate& estimate = {});

  // Gives notice for this worker. `within` is an assumed deadline; without it, there is no hold.
  void drain(std::optional<Duration> within = {});

  // Waits for the worker to leave the fleet. Returns nothing if it is still there at `timeout`.
  std::optional<WorkerExit> wait_for(Duration timeout);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice
