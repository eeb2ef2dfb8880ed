#pragma once

#include <functional>
#include <memory>
#include <variant>

#include "coordinator/providers/provider.h"

namespace sluice::providers {

// Runs the ledger's commands in the background. Each kind of command has its own thread pool, so
// that launches that hang delay neither a termination nor a listing.
class Runner {
 public:
  using Answer = std::variant<core::Launched, core::Terminated, core::MachinesListed>;

  // `on_answer` is called on the runner's threads.
  Runner(std::unique_ptr<Provider> provider, std::function<void(Answer)> on_answer);
  // Interrupts the calls that are under way, and drops those that wait.
  ~Runner();

  // Sets the address that launched workers join. Launches block until it is set.
  void set_coordinator(Endpoint address);

  void start(const core::Launch& command);
  void start(const core::Terminate& command);
  void start(const core::ListMachines& command);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::providers
