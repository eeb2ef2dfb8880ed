#include "base/units.h"

#include <algorithm>

#include "base/check.h"
#include "base/format.h"
#include "base/vocabulary.h"
#include "tests/fuzz/target.h"

namespace sluice::fuzz {

std::vector<std::string> seeds() {
  return {"4 GiB", "1.5GB", "10Gb", "10Gbit/s",   "500MB/s", "1m30s",
          "500ms", "1e3",   "true", "[::1]:7420", "host:80", "18446744073709551615"};
}

void feed(std::string_view input) {
  tolerate([&] { return format_size(parse_size(input)); });
  tolerate([&] { return format_rate(parse_rate(input)); });
  tolerate([&] {
    const Duration duration = parse_duration(input);
    SLUICE_CHECK(duration >= Duration{} && duration <= kLongestDuration);
    return format_duration(duration);
  });
  tolerate([&] { SLUICE_CHECK(parse_number(input) >= 0); });
  tolerate([&] { return parse_count(input); });
  tolerate([&] { return parse_bool(input); });
  tolerate([&] { return format_endpoint(parse_endpoint(input, 1)); });
  SLUICE_CHECK(std::ranges::none_of(printable(input), [](unsigned char c) { return c < ' '; }));
}

}  // namespace sluice::fuzz
