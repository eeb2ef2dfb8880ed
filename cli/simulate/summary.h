#pragma once

#include <string>

#include "cli/terminal.h"
#include "coordinator/sim/outcome.h"

namespace sluice::cli {

// One sentence on what was lost and moved.
[[nodiscard]] std::string render_totals(const sim::Totals& totals);

// A table of the drains, followed by the totals.
[[nodiscard]] Lines render_summary(const sim::Outcome& outcome);

// The final status, with the totals.
[[nodiscard]] std::string outcome_to_json(const sim::Outcome& outcome);

}  // namespace sluice::cli
