#pragma once

#include <string>
#include <string_view>

namespace sluice::control {

// Spells each byte that is no part of a valid UTF-8 character as \xNN.
[[nodiscard]] std::string as_utf8(std::string_view bytes);

}  // namespace sluice::control
