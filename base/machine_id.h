#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/text.h"

// Machine ids match in any case, because a platform's API and its metadata service may spell one
// id differently. A worker's name is no machine id, and matches only as it is spelled.
namespace sluice {

// What two ids of one machine have in common, for use in a set or a map.
[[nodiscard]] inline std::string machine_key(std::string_view id) { return to_lower(id); }

// An empty id names no machine, and so matches none.
[[nodiscard]] inline bool is_same_machine(std::string_view one, std::string_view other) {
  const auto fold = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return !one.empty() && std::ranges::equal(one, other, {}, fold, fold);
}

}  // namespace sluice
