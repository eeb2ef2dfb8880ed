#pragma once

#include <string_view>

namespace sluice::monitor {

// The live page, with its style and script inside.
[[nodiscard]] std::string_view page();

}  // namespace sluice::monitor
