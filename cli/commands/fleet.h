#pragma once

#include <optional>

#include "cli/settings/arguments.h"
#include "sluice/fleet.h"

namespace sluice::cli {

// The coordinator's provider. Unless told otherwise, a local one runs this program as its worker.
[[nodiscard]] std::optional<ProviderOptions> provider_for(const Arguments& arguments);

}  // namespace sluice::cli
