#include "base/secrets.h"

#include <algorithm>
#include <array>
#include <atomic>

#include <fmt/core.h>

#include "base/file.h"
#include "base/text.h"
#include "sluice/error.h"

namespace sluice {

std::string read_secret_file(const std::string& path) {
  // Editors add line ends, and not the same ones on every machine.
  std::string secret(trim(read_text_file(path)));
  if (secret.empty()) throw Error(Errc::invalid_argument, path + " is empty");
  return secret;
}

std::optional<std::string> warning_if_short(Credential kind, std::string_view text) {
  constexpr int kFewestCharacters = 16;
  static std::array<std::atomic<bool>, 2> has_warned;
  const auto starts_character = [](unsigned char byte) { return (byte & 0xc0U) != 0x80U; };
  if (text.empty() || std::ranges::count_if(text, starts_character) >= kFewestCharacters ||
      has_warned.at(static_cast<std::size_t>(kind)).exchange(true)) {
    return std::nullopt;
  }
  return fmt::format(
      "the {} has fewer than {} characters, so it can be guessed; make one with `openssl rand "
      "-hex 32`",
      kind == Credential::secret ? "secret" : "page's token", kFewestCharacters);
}

}  // namespace sluice
