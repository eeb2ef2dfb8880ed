#pragma once

#include <functional>
#include <memory>

#include "base/logger.h"
#include "coordinator/core/events.h"
#include "coordinator/providers/provider.h"

namespace sluice::providers {

// Carries out the ledger's commands on threads of its own. Each kind of command has its own, so
// that hanging launches delay neither a termination nor a listing.
class Runner {
 public:
  // Both are called on the runner's threads.
  struct Hooks {
    // Returns once all that the ledger wanted remembered is durable, or throws.
    std::function<void()> commit;
    std::function<void(core::Event)> answer;
  };

  Runner(std::unique_ptr<Provider> provider, Hooks hooks, Logger log);
  // Interrupts the calls that are under way, and drops those that wait.
  ~Runner();

  // Launches wait for this.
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
