#pragma once

#include <functional>
#include <optional>

#include "coordinator/providers/runner.h"
#include "coordinator/server/core_host.h"
#include "coordinator/server/journal/journal.h"

namespace sluice::server {

// Throws Errc::invalid_argument.
[[nodiscard]] core::LedgerOptions ledger_options(const CoordinatorOptions& options);

// The coordinator's side of the ledger: it takes the ledger's commands to the provider, the
// journal and the scheduler, and the provider's answers back to the core.
class Machines {
 public:
  // Queues the core's first event. `journal` may be null.
  Machines(const CoordinatorOptions& options, transfer::Loop& loop, CoreHost& host,
           journal::Journal* journal);

  // Call it once, from any thread.
  void start(Endpoint coordinator);

  // Returns false if the command is not the ledger's.
  bool execute(const core::Command& command);

 private:
  template <typename Change>
  void remember(const Change& change);
  void report(const LostTasks& tasks);

  Logger log_;
  std::function<void(const LostTasks&)> on_lost_tasks_;
  journal::Journal* journal_;
  // Empty without a provider.
  std::optional<providers::Runner> runner_;
};

}  // namespace sluice::server
