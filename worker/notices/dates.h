#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "base/vocabulary.h"

namespace sluice::notices {

// In microseconds, so that any four-digit year fits.
using WallTime = std::chrono::sys_time<std::chrono::microseconds>;

[[nodiscard]] WallTime wall_now();

// Reads "2027-03-05T10:02:00Z", "Fri, 05 Mar 2027 10:02:00 GMT" and "5 Mar 2027 10:02:00 GMT", also
// with an offset such as "+01:00" for the zone. Drops fractions of a second.
[[nodiscard]] std::optional<WallTime> parse_date(std::string_view text);

// Reads ten digits. Fewer are more likely a duration without its unit than a day long past.
[[nodiscard]] std::optional<WallTime> parse_unix_seconds(std::string_view text);

// Reads a moment that a person gave: a date, Unix seconds, or a duration from `base`. Throws
// Errc::invalid_argument.
[[nodiscard]] WallTime parse_moment(std::string_view text, WallTime base);

// The time on the clock of the server that has just sent `date_header`. Our own clock, `now`, only
// supplies the fraction of a second that the header lacks.
[[nodiscard]] WallTime server_time(std::string_view date_header, WallTime now);

// The time from now until `when` on that clock. It is never negative.
[[nodiscard]] Duration time_until(WallTime when, std::string_view date_header, WallTime now);

// Whether this machine has booted since `when`, by a clock that says `now`.
[[nodiscard]] bool precedes_boot(WallTime when, WallTime now);

// `when` on the monotonic clock, or now if it has passed.
[[nodiscard]] TimePoint to_monotonic(WallTime when);

}  // namespace sluice::notices
