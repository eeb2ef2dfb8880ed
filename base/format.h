#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "sluice/types.h"

// Values as people read them.
namespace sluice {

[[nodiscard]] std::string format_size(std::uint64_t bytes);          // "209.7 MB"
[[nodiscard]] std::string format_rate(double bytes_per_second);      // "1.2 GB/s"
[[nodiscard]] std::string format_duration(Duration duration);        // "250 ms", "9.5 s", "3m20s"
[[nodiscard]] std::string format_endpoint(const Endpoint& address);  // "[::1]:7420"
[[nodiscard]] std::string count_of(std::uint64_t count, std::string_view noun);  // "2 objects"

// Escapes control characters, so that a key or a name cannot forge a log line or steer a terminal.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace sluice
