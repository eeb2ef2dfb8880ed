#include "worker/notices/dates.h"

#include <algorithm>
#include <ctime>
#include <iomanip>
#include <locale>
#include <sstream>
#include <string>

#include "base/text.h"
#include "base/vocabulary.h"

namespace sluice::notices {

using namespace std::chrono_literals;

WallTime wall_now() {
  return std::chrono::floor<WallTime::duration>(std::chrono::system_clock::now());
}

std::optional<WallTime> parse_date(std::string_view text) {
  for (const char* format : {"%Y-%m-%dT%H:%M:%S", "%a, %d %b %Y %H:%M:%S"}) {
    std::istringstream in{std::string(trim(text))};
    in.imbue(std::locale::classic());
    std::tm fields{};
    std::string zone;
    if (!(in >> std::get_time(&fields, format) >> zone)) continue;
    if (zone.starts_with('.')) zone.erase(0, zone.find_first_not_of("0123456789", 1));
    if (zone == "Z" || zone == "GMT" || zone == "+00:00") {
      return WallTime{std::chrono::seconds{timegm(&fields)}};
    }
  }
  return std::nullopt;
}

Duration time_until(WallTime when, std::string_view date_header, WallTime now) {
  if (const auto sent = parse_date(date_header)) {
    // A clock that disagrees says nothing about the fraction, so assume the worst.
    if (now < *sent || now > *sent + 1s) now = *sent + 1s;
  }
  const std::chrono::duration<double> left = when - now;
  return from_seconds(std::max(0.0, left.count()));
}

}  // namespace sluice::notices
