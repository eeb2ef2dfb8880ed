#pragma once

#include <string>

#include "base/format.h"
#include "sluice/error.h"

namespace sluice::control {

// The failure of a read of a key that no worker holds.
[[nodiscard]] inline Error missing_key(const std::string& key, bool was_lost) {
  if (was_lost) {
    return Error::lost(
        fmt::format("\"{}\" was lost with the last worker that held it", printable(key)));
  }
  return {Errc::not_found, fmt::format("no object has the key \"{}\"", printable(key))};
}

}  // namespace sluice::control
