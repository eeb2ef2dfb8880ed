#pragma once

#include <functional>
#include <memory>

#include "base/logger.h"
#include "coordinator/core/events.h"
#include "coordinator/providers/provider.h"

namespace sluice::providers {

// Runs the ledger's commands in the background. Each kind of command has its own thread pool, so
// that launches that hang delay neither a termination nor a listing.
class Runner {
 public:
  // Both are called on the runner's threads.
  struct Hooks {
    // Returns once the ledger's journal entries are durable, or throws.
    std::function<void()> commit;
    std::function<void(core::Event)> answer;
  };

  Runner(std::unique_ptr<Provider> provider, Hooks hooks, Logger log);
  // Interrupts the calls that are under way, and drops those that wait.
  ~Runner();

  // Sets the address that launched workers join. Launches block until it is set.
  void set_coordinator(const Endpoint& address);

  void start(const core::Launch& command);
  void start(const core::Terminate& command);
  void start(const core::ListMachines& command);
  void commit_soon();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::providers
