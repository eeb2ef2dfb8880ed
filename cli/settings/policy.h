#pragma once

#include "cli/settings/arguments.h"
#include "cli/settings/table.h"
#include "sluice/policy.h"

namespace sluice::cli {

[[nodiscard]] Options policy_options();

// Reads the settings of a command that has `policy_options()`.
[[nodiscard]] Policy read_policy(const Settings& settings);

// Reads the [policy] table of `file`, which may be absent, and refuses unknown keys in it.
[[nodiscard]] Policy read_policy_table(const Table& file);

}  // namespace sluice::cli
