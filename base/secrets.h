#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sluice {

// Reads a secret or a token, without the blanks and line ends around it. Throws
// Errc::invalid_argument if the file cannot be read or is empty.
[[nodiscard]] std::string read_secret_file(const std::string& path);

enum class Credential { secret, token };

// Returns a warning if `text` is short enough to guess, but not empty. A process gets at most one
// for each kind, because it hands the same secret to many of its parts. Thread-safe.
[[nodiscard]] std::optional<std::string> warning_if_short(Credential kind, std::string_view text);

}  // namespace sluice
