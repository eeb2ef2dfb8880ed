#pragma once

#include <cstdint>
#include <string_view>

#include "sluice/types.h"

// Values as people type them. Letter case and blanks do not matter, unless that would mean a guess.
// Each function throws Errc::invalid_argument, with a message that quotes the text and says why.
namespace sluice {

[[nodiscard]] std::uint64_t parse_size(std::string_view text);   // "4 GiB", "1.5GB", "4096"
[[nodiscard]] double parse_rate(std::string_view text);          // "1GB/s", "10Gbit/s"; in bytes
[[nodiscard]] Duration parse_duration(std::string_view text);    // "500ms", "1m30s"
[[nodiscard]] double parse_number(std::string_view text);        // "1.25"; never negative
[[nodiscard]] std::uint32_t parse_count(std::string_view text);  // "12"
[[nodiscard]] bool parse_bool(std::string_view text);            // "true", "no", "1"

// "HOST:PORT" or "[::1]:PORT". Without a host it is loopback, and without a port `default_port`.
[[nodiscard]] Endpoint parse_endpoint(std::string_view text, std::uint16_t default_port);

}  // namespace sluice
