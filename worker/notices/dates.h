#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "sluice/types.h"

namespace sluice::notices {

// In microseconds, so that any four-digit year fits.
using WallTime = std::chrono::sys_time<std::chrono::microseconds>;

[[nodiscard]] WallTime wall_now();

// Reads "2027-03-05T10:02:00Z" and "Fri, 05 Mar 2027 10:02:00 GMT". Drops fractions of a second.
[[nodiscard]] std::optional<WallTime> parse_date(std::string_view text);

// The time from now until `when`, which is never negative, on the clock of the server that sent
// `date_header`. Our own clock, `now`, only supplies the fraction of a second that the header
// lacks.
[[nodiscard]] Duration time_until(WallTime when, std::string_view date_header, WallTime now);

}  // namespace sluice::notices
