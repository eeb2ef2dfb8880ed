#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "base/logger.h"
#include "sluice/worker.h"
#include "transfer/control/session.h"
#include "transfer/engine.h"
#include "worker/gate.h"
#include "worker/storage.h"

namespace sluice::worker {

// Joins a worker's store, gate and transfer engine to the coordinator. It obeys and reports, and
// decides nothing. Thread-safe; the private functions that take no lock run on the session's loop.
class Agent {
 public:
  // Listens for peers, but does not join yet.
  explicit Agent(const WorkerOptions& options);
  ~Agent();

  // Throws Error if the coordinator cannot be reached, or refuses.
  void join(const WorkerOptions& options, const std::string& machine);
  // Leaves at once. Tasks may still call in afterwards.
  void stop();

  // These may come before `join`, and are then passed on right after it.
  void give_notice(const Notice& notice);
  void withdraw_notice(const std::string& source);
  void set_at_risk(bool at_risk);
  void set_blind(const std::string& why);

  [[nodiscard]] bool try_start_task(const TaskEstimate& estimate);
  // `expected_bytes` is the part of the task's estimate that this result accounts for.
  void store_result(const control::BeginPut& put, std::span<const std::byte> bytes,
                    std::uint64_t expected_bytes);
  void end_task(std::uint64_t bytes_not_produced);

  std::optional<WorkerExit> wait_for(Duration timeout);

 private:
  struct HeardNotice {
    Notice notice;
    TimePoint at;
  };

  void write(const control::BeginPut& put, std::span<const std::byte> bytes);
  void obey(control::Message message);
  void send_objects(control::Send send);
  void probe(const control::Probe& probe);
  void report_holdings();
  void answer_syncs();
  void pass_on_notices();
  void beat();
  void report();
  void report_soon();
  void send_soon(control::Message message);
  // Returns false if the worker has ended already.
  bool end(WorkerExit exit);

  Logger log_;
  Gate gate_;
  control::Session session_;

  // Used only on the loop.
  std::unique_ptr<transfer::Timer> heartbeat_;
  bool joined_ = false;
  // No Sync is answered before the coordinator has heard of all that is here.
  bool holdings_reported_ = false;
  int syncs_due_ = 0;
  control::Load reported_load_;
  std::vector<HeardNotice> unsent_notices_;
  control::RiskHint risk_;
  control::Blind blind_;

  std::atomic<bool> report_posted_ = false;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<WorkerExit> exit_;

  // Last, because their threads call into the rest.
  std::unique_ptr<Storage> storage_;
  std::optional<transfer::Engine> engine_;
};

}  // namespace sluice::worker
