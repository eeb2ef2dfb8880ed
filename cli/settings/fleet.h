#pragma once

#include <optional>

#include "cli/settings/arguments.h"
#include "sluice/fleet.h"

// The tables [fleet] and [provider], which only the config file can set.
namespace sluice::cli {

[[nodiscard]] Options fleet_keys();

[[nodiscard]] FleetOptions read_fleet(const Table& config);
// Empty if the file has no provider.
[[nodiscard]] std::optional<ProviderOptions> read_provider(const Table& config);

}  // namespace sluice::cli
