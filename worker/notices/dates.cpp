#include "worker/notices/dates.h"

#include <algorithm>
#include <ctime>
#include <iomanip>
#include <locale>
#include <sstream>
#include <string>

#include <fmt/core.h>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "base/vocabulary.h"
#include "sluice/error.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

bool all_digits(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
}

// How far the zone is ahead of UTC.
std::optional<std::chrono::minutes> parse_zone(std::string zone) {
  if (zone == "Z" || zone == "GMT" || zone == "UTC") return 0min;
  std::erase(zone, ':');
  if (zone.size() != 5 || (zone[0] != '+' && zone[0] != '-') || !all_digits(zone.substr(1))) {
    return std::nullopt;
  }
  const int signed_digits = std::stoi(zone);
  return signed_digits / 100 * 1h + signed_digits % 100 * 1min;
}

}  // namespace

WallTime wall_now() {
  return std::chrono::floor<WallTime::duration>(std::chrono::system_clock::now());
}

std::optional<WallTime> parse_date(std::string_view text) {
  for (const char* format : {"%Y-%m-%dT%H:%M:%S", "%a, %d %b %Y %H:%M:%S", "%d %b %Y %H:%M:%S"}) {
    std::istringstream in{std::string(trim(text))};
    in.imbue(std::locale::classic());
    std::tm fields{};
    std::string zone;
    if (!(in >> std::get_time(&fields, format) >> zone)) continue;
    if (zone.starts_with('.')) zone.erase(0, zone.find_first_not_of("0123456789", 1));
    if (const auto offset = parse_zone(zone)) {
      return WallTime{std::chrono::seconds{timegm(&fields)} - *offset};
    }
  }
  return std::nullopt;
}

std::optional<WallTime> parse_unix_seconds(std::string_view text) {
  if (text.size() != 10 || !all_digits(text)) return std::nullopt;
  return WallTime{std::chrono::seconds{std::stoll(std::string(text))}};
}

WallTime parse_moment(std::string_view text, WallTime base) {
  text = trim(text);
  std::optional<WallTime> moment = parse_date(text);
  if (!moment) moment = parse_unix_seconds(text);
  if (moment) {
    const WallTime::duration range = std::chrono::floor<WallTime::duration>(kLongestDuration);
    return std::clamp(*moment, base - range, base + range);
  }
  try {
    return base + std::chrono::floor<WallTime::duration>(parse_duration(text));
  } catch (const Error&) {
    throw Error(Errc::invalid_argument,
                fmt::format("\"{}\" is not a time: write a date with its zone "
                            "(2027-03-05T10:02:00Z), Unix seconds, or a duration (90s)",
                            printable(text)));
  }
}

WallTime server_time(std::string_view date_header, WallTime now) {
  const auto sent = parse_date(date_header);
  // If our clock disagrees with the server's, the fraction of a second is unknown, so the latest
  // possible time is assumed.
  return sent && (now < *sent || now > *sent + 1s) ? *sent + 1s : now;
}

Duration time_until(WallTime when, std::string_view date_header, WallTime now) {
  const std::chrono::duration<double> left = when - server_time(date_header, now);
  return from_seconds(std::max(0.0, left.count()));
}

bool precedes_boot(WallTime when, WallTime now) {
  timespec uptime{};
  ::clock_gettime(CLOCK_BOOTTIME, &uptime);
  return now - when > std::chrono::seconds{uptime.tv_sec + 1};
}

TimePoint to_monotonic(WallTime when) {
  return TimePoint::clock::now() + time_until(when, "", wall_now());
}

}  // namespace sluice::notices
