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
#include "transfer/data/engine.h"
#include "transfer/rpc/session.h"
#include "worker/agent/door.h"
#include "worker/agent/gate.h"
#include "worker/agent/membership.h"
#include "worker/agent/solo_drain.h"
#include "worker/agent/standing_notices.h"
#include "worker/store/storage.h"

namespace sluice::worker {

// Joins a worker's store, gate and transfer engine to the coordinator. It obeys and reports, and
// if it must leave while the coordinator is silent, follows the last plan. Thread-safe; the private
// functions that take no lock run on the session's loop.
class Agent {
 public:
  // Listens for peers, but does not join yet.
  explicit Agent(const WorkerOptions& options);
  ~Agent();

  // Throws Error if the coordinator cannot be reached, or refuses.
  void join(const WorkerOptions& options, const std::string& machine,
            std::optional<Duration> grace);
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
  bool try_write(const control::BeginPut& put, std::span<const std::byte> bytes);
  void obey(control::Message message);
  void send_objects(control::Send send);
  void probe(const control::Probe& probe);
  void on_joined();
  void on_lost(const Error& cause);
  void answer_syncs();
  void set_state(WorkerState state);
  void tick();
  void row();
  void return_from_boat();
  void report();
  void report_soon();
  // The message is dropped if `incarnation` has ended by then.
  void reply_soon(WorkerId incarnation, control::Message message);
  // Returns false if the worker has ended already.
  bool end(WorkerExit exit);

  Logger log_;
  Gate gate_;
  control::Session session_;

  // Used only on the loop.
  std::unique_ptr<transfer::Timer> heartbeat_;
  std::uint64_t ticks_ = 0;
  // No Sync is answered before the coordinator has heard of all that is here.
  bool holdings_reported_ = false;
  int syncs_due_ = 0;
  control::Load reported_load_;
  StandingNotices notices_;
  SoloDrain solo_;
  // The id of its own sends, while it drains without a coordinator.
  std::optional<CommandId> alone_as_;
  control::RiskHint risk_;
  control::Blind blind_;

  std::atomic<bool> report_posted_ = false;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<WorkerExit> exit_;

  // Last, because their threads call into the rest.
  std::unique_ptr<Storage> storage_;
  Door door_;
  std::optional<transfer::Engine> engine_;
  Membership membership_;
};

}  // namespace sluice::worker
