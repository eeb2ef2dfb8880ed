#pragma once

#include <limits>
#include <optional>

namespace sluice {

// Triage saves objects in falling order of this: the recompute time that each byte buys. `bytes`
// is what an object takes of whichever is short, room or link. An irreplaceable object has no
// recompute time, and comes first.
[[nodiscard]] inline double worth(std::optional<double> recompute_seconds, double bytes) {
  if (!recompute_seconds) return std::numeric_limits<double>::infinity();
  return *recompute_seconds / (bytes + 1);
}

}  // namespace sluice
