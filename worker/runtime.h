#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <variant>

#include "base/logger.h"
#include "sluice/worker.h"
#include "transfer/data/engine.h"
#include "transfer/net/channel.h"
#include "worker/agent/agent.h"
#include "worker/bucket_client.h"
#include "worker/store/storage.h"

namespace sluice::worker {

// Runs an Agent on real sockets, threads, storage and time. It makes no decision of its own.
// Thread-safe. The agent is stepped, and its outputs are carried out, only on the loop's thread.
class Runtime {
 public:
  using Fill = std::function<void(std::span<std::byte>)>;

  // Called on the loop, so they must not block.
  struct Listener {
    // A task with this output has started, and the listener must end it.
    std::function<void(WorkerNotice, std::uint64_t output_bytes, std::stop_token)> on_notice;
    std::function<void()> on_withdrawn;
  };

  // Listens for peers, but does not join yet. With a catalog, the worker stands for that bucket.
  Runtime(const WorkerOptions& options, std::shared_ptr<bucket::Catalog> catalog,
          Listener listener);
  ~Runtime();

  // Throws Error if the coordinator cannot be reached, or refuses.
  void join(const WorkerOptions& options, const std::string& machine, std::optional<Duration> grace,
            Site site);
  // Leaves at once. Tasks may still call in afterwards.
  void stop();

  // Steps the agent soon, after it has been told of all earlier commits.
  void post(Input input);

  // Returns the task's stop token, if it may start.
  [[nodiscard]] std::optional<std::stop_token> try_start_task(const TaskEstimate& estimate);
  // `expected_bytes` is the part of the task's estimate that this result accounts for.
  void put(const control::BeginPut& request, std::span<const std::byte> bytes,
           std::uint64_t expected_bytes);
  // Like `put`, but `fill` is called at most once, and writes the result in place.
  void write(const control::BeginPut& request, const Fill& fill, std::uint64_t expected_bytes);
  void end_task(std::uint64_t bytes_not_produced);

  [[nodiscard]] std::optional<LocalObject> read(const std::string& key) const {
    return storage_->read(key);
  }
  [[nodiscard]] WorkerState state();
  [[nodiscard]] std::optional<WorkerNotice> notice();

  std::optional<WorkerExit> wait_for(Duration timeout);

 private:
  using PutStep = std::variant<output::StoreResult, output::PutEnded>;

  // A task's thread that is blocked in `put`.
  struct PutWaiter {
    std::condition_variable woken;
    std::optional<PutStep> next;
  };

  // Fills the memory of one attempt at a put.
  using FillAttempt = std::function<void(const transfer::Slot&)>;

  // These run on the loop.
  void step(Input input);
  void tick();
  void watch_bucket();
  void report();
  void connect(ConnectionId connection);
  void receive(input::Received received);
  void execute(Output& output);
  void start(output::StartSend send);
  void start(const output::StartProbe& probe);
  void use_bucket(const BucketAddress& address);
  void wake_put(PutId put, PutStep next);

  void run_put(const control::BeginPut& request, const FillAttempt& fill,
               std::uint64_t expected_bytes);
  void stop_tasks();
  void report_soon();
  [[nodiscard]] bool on_solo_offer();
  // Throws Errc::cancelled if the worker leaves first.
  [[nodiscard]] PutStep post_and_wait(PutId put, Input input);
  [[nodiscard]] input::ResultStored store(const output::StoreResult& result,
                                          const FillAttempt& fill);
  void set_exit(WorkerExit reason);

  Logger log_;
  Listener listener_;
  Endpoint coordinator_;
  std::string credentials_command_;
  // As last reported, if the worker stands for a bucket.
  std::string bucket_failure_;
  transfer::Loop loop_;
  std::unique_ptr<transfer::Timer> tick_timer_;
  std::unique_ptr<transfer::Channel> channel_;
  // It is set until `join`, so that a peer that connects early cannot make the loop use the engine
  // while that is still being constructed.
  std::atomic<bool> report_posted_ = true;
  std::atomic<PutId> last_put_ = 0;

  // Held from the arrival of a message until it has been obeyed. A peer's solo offer therefore
  // either finds an Erase carried out, or reaches the agent before it. Taken before `agent_mutex_`.
  std::mutex receive_mutex_;
  bool solo_offered_ = false;

  // Tasks and the engine's threads call the agent directly, so that they need not wait for the
  // loop.
  std::mutex agent_mutex_;
  Agent agent_;
  // For the tasks that start before the next StopTasks.
  std::stop_source stop_tasks_;

  // Guards what the blocking calls wait for.
  std::mutex wait_mutex_;
  std::condition_variable changed_;
  std::optional<output::Started> started_;
  std::optional<WorkerExit> exit_;
  std::map<PutId, PutWaiter> put_waiters_;

  // These come last, because their threads call into the rest.
  std::shared_ptr<bucket::Catalog> catalog_;
  std::unique_ptr<Storage> storage_;
  std::unique_ptr<BucketClient> bucket_;
  std::optional<transfer::Engine> engine_;
};

}  // namespace sluice::worker
