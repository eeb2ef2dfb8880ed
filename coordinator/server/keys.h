#pragma once

#include <cstddef>
#include <string>

#include "base/format.h"

namespace sluice::server {

// Names the keys of a request in a message, by the first.
[[nodiscard]] inline std::string name_keys(const std::string& first, std::size_t count) {
  if (count == 1) return fmt::format("\"{}\"", printable(first));
  return fmt::format("one of the {} keys from \"{}\" on", count, printable(first));
}

}  // namespace sluice::server
