#pragma once

#include "coordinator/core/machines/messages.h"
#include "coordinator/server/journal/journal.h"

// The ledger's records.
namespace sluice::journal {

void record(Journal& journal, const core::RememberMachine& change);
void record(Journal& journal, const core::RememberScale& change);

// Throws Errc::protocol for a record that this release cannot read.
[[nodiscard]] core::Restored restore_ledger(const Journal& journal);

}  // namespace sluice::journal
