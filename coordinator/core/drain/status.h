#pragma once

#include <optional>

#include "coordinator/core/view.h"

namespace sluice::core {

// It lacks the machines that only the ledger knows.
[[nodiscard]] Status make_status(const View& view);

// With all of its lost keys.
[[nodiscard]] std::optional<DrainReport> find_report(const View& view, DrainId id);

}  // namespace sluice::core
