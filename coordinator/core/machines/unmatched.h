#pragma once

#include <string>

#include "coordinator/core/machines/machine_table.h"

// A worker is unmatched if its entry is neither managed nor listed. It may run anywhere, and so
// also on a machine that was launched before it joined and that has no worker by its id.
//
// Launch times do not outlive a restart. After one, an unmatched worker that runs elsewhere keeps a
// machine that never boots, until an operator ends that machine.
namespace sluice::core {

[[nodiscard]] bool is_unmatched(const Machine& machine, const Options& options);

// Whether an unmatched worker may be on the machine.
[[nodiscard]] bool may_be_on(const Member& worker, const Machine& machine);

// Sets `Machine::unmatched` of every entry.
void review_unmatched(MachineTable& machines, const View& view);

// Names both ids, and the remedy.
[[nodiscard]] std::string describe_mismatch(const Member& worker, const Machine& machine);

}  // namespace sluice::core
