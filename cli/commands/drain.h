#pragma once

#include <vector>

#include "base/vocabulary.h"
#include "cli/command.h"
#include "sluice/client.h"

namespace sluice::cli {

// Shows progress until the drains end, prints their reports, and gives the worst outcome.
[[nodiscard]] Exit follow_drains(Client& client, const std::vector<DrainId>& ids);

}  // namespace sluice::cli
