#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace sluice {

// Drops blanks and line ends from both ends, and the no-break spaces that come with pasted text.
[[nodiscard]] std::string_view trim(std::string_view text);

// For ASCII only, whatever the locale.
[[nodiscard]] std::string to_lower(std::string_view text);

// Returns the name that `typed` is most likely a typo of, if any is close.
[[nodiscard]] std::optional<std::string> nearest_name(std::string_view typed,
                                                      std::span<const std::string> names);

// "; did you mean X?", to end an error message with. Empty if no name is close.
[[nodiscard]] std::string did_you_mean(std::string_view typed, std::span<const std::string> names);

}  // namespace sluice
