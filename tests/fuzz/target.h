#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/error.h"

namespace sluice::fuzz {

// Each target defines these two. Whatever `feed` throws is a finding.
[[nodiscard]] std::vector<std::string> seeds();
void feed(std::string_view input);

// Bad input may be refused, but only with an Error.
template <typename Parse>
void tolerate(const Parse& parse) {
  try {
    static_cast<void>(parse());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

[[nodiscard]] inline std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

[[nodiscard]] inline std::string text_of(std::uint64_t number) {
  return text_of(std::as_bytes(std::span(&number, 1)));
}

}  // namespace sluice::fuzz
