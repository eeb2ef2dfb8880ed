#include "base/units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include <fmt/core.h>

#include "base/format.h"
#include "base/text.h"
#include "base/vocabulary.h"
#include "sluice/error.h"

namespace sluice {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Returns whether all of `text` is a number that fits.
template <typename Number>
bool read_whole(std::string_view text, Number& value) {
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && stop == text.data() + text.size();
}

// Reads numbers and units from the front of a text, and formats the errors.
class Scanner {
 public:
  Scanner(std::string_view text, std::string_view kind, std::string_view example)
      : text_(text), rest_(trim(text)), kind_(kind), example_(example) {}

  [[noreturn]] void fail(std::string_view why) const {
    throw Error(Errc::invalid_argument,
                fmt::format("\"{}\" is not {}: {}", printable(text_), kind_, why));
  }

  [[nodiscard]] bool done() const { return rest_.empty(); }

  void finish() const {
    if (!done()) fail(fmt::format("write it like {}", example_));
  }

  // A long double, because a double cannot hold every 64-bit size.
  long double number() {
    if (rest_.starts_with('-')) fail("it is negative");
    const auto length = std::min(rest_.find_first_not_of("0123456789._"), rest_.size());
    if (rest_.substr(length).starts_with(',')) {
      fail("a comma is ambiguous; use a point for decimals, and nothing between thousands");
    }
    std::string digits(rest_.substr(0, length));
    std::erase(digits, '_');
    long double value = 0;
    if (!read_whole(digits, value)) fail(fmt::format("write it like {}", example_));
    rest_ = trim(rest_.substr(length));
    return value;
  }

  // Everything up to the next number, without blanks.
  std::string unit() {
    const auto length = std::min(rest_.find_first_of(kDigits), rest_.size());
    std::string result(trim(rest_.substr(0, length)));
    std::erase(result, ' ');
    rest_.remove_prefix(length);
    return result;
  }

 private:
  std::string_view text_;
  std::string_view rest_;
  std::string_view kind_;
  std::string_view example_;
};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// "GiB" is a prefix of "Gi", which multiplies by 2^30, and a base of "B".
struct DataUnit {
  long double multiplier = 1;
  std::string prefix;
  std::string base;  // in lower case
  bool binary = false;
  bool small_b = false;
  bool capital_prefix = false;
};

DataUnit split_unit(std::string_view unit) {
  const std::string lower = to_lower(unit);
  DataUnit result{.small_b = unit.ends_with('b')};
  const auto power = lower.empty() ? std::string::npos : std::string_view("kmgtp").find(lower[0]);
  if (power != std::string::npos) {
    result.binary = lower.size() > 1 && lower[1] == 'i';
    result.multiplier = std::pow(result.binary ? 1024.0L : 1000.0L, power + 1);
    result.prefix = std::string(1, "KMGTP"[power]) + (result.binary ? "i" : "");
    result.capital_prefix = unit[0] != lower[0];
  }
  result.base = lower.substr(result.prefix.size());
  return result;
}

std::optional<Duration> time_unit(const std::string& unit) {
  using namespace std::chrono_literals;
  if (unit == "ns") return 1ns;
  if (is_one_of(unit, {"us", "µs"})) return 1us;
  if (is_one_of(unit, {"ms", "msec"})) return 1ms;
  if (is_one_of(unit, {"s", "sec", "secs", "second", "seconds"})) return 1s;
  if (is_one_of(unit, {"m", "min", "mins", "minute", "minutes"})) return 1min;
  if (is_one_of(unit, {"h", "hr", "hrs", "hour", "hours"})) return 1h;
  if (is_one_of(unit, {"d", "day", "days"})) return 24h;
  return std::nullopt;
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  Scanner in(text, "a size", "512MB or 4GiB");
  const long double count = in.number();
  const DataUnit unit = split_unit(in.unit());
  in.finish();
  if (!is_one_of(unit.base, {"", "b", "byte", "bytes"})) {
    in.fail("the units are B, KB, MB, GB, TB, KiB, MiB, GiB and TiB");
  }
  if (unit.base.empty() && !unit.prefix.empty() && !unit.binary) {
    in.fail(fmt::format("the unit is ambiguous; write {0}B or {0}iB", unit.prefix));
  }
  if (unit.small_b && unit.capital_prefix && !unit.binary) {
    in.fail(fmt::format("{0}b may mean bits; write {0}B for bytes", unit.prefix));
  }
  if (unit.prefix.empty() && count != std::floor(count)) in.fail("it needs a unit, such as GB");
  const long double bytes = std::round(count * unit.multiplier);
  if (bytes >= 0x1p63L) in.fail("it is too large");
  return static_cast<std::uint64_t>(bytes);
}

double parse_rate(std::string_view text) {
  Scanner in(text, "a rate", "500MB/s or 10Gbit/s");
  const long double count = in.number();
  const std::string written = in.unit();
  in.finish();

  constexpr std::array<std::string_view, 3> kPerSecond{"/s", "/sec", "ps"};
  const std::string lower = to_lower(written);
  const auto* const per = std::ranges::find_if(
      kPerSecond, [&](std::string_view suffix) { return lower.ends_with(suffix); });
  if (per == kPerSecond.end()) in.fail("it needs a unit, such as MB/s or Gbit/s");
  const DataUnit unit = split_unit(written.substr(0, written.size() - per->size()));
  if (!is_one_of(unit.base, {"b", "byte", "bytes", "bit", "bits"})) {
    in.fail("the units are MB/s, GB/s, MiB/s, Mbit/s, Gbit/s and the like");
  }
  // "Gb/s" and "gbps" are bits by custom, and "GB/s" is bytes. The rest could be either.
  const bool customary = !unit.binary && (unit.capital_prefix || *per == "ps");
  if ((unit.small_b && !customary) || written.ends_with("BPS")) {
    in.fail(fmt::format("the unit is ambiguous; write {0}B/s or {0}bit/s", unit.prefix));
  }
  const bool bits = unit.small_b || unit.base.starts_with("bit");
  const long double rate = count * unit.multiplier / (bits ? 8 : 1);
  if (rate >= 0x1p63L) in.fail("it is too large");
  return static_cast<double>(rate);
}

Duration parse_duration(std::string_view text) {
  Scanner in(text, "a duration", "500ms, 30s or 1m30s");
  long double nanoseconds = 0;
  Duration previous = Duration::max();
  do {
    const long double count = in.number();
    const std::string name = to_lower(in.unit());
    if (name.empty() && count != 0) in.fail("each number needs a unit: ms, s, m or h");
    const auto unit = name.empty() ? Duration{1} : time_unit(name);
    if (!unit) in.fail("the units are us, ms, s, m, h and d");
    if (*unit >= std::exchange(previous, *unit)) in.fail("its units must go from long to short");
    nanoseconds += count * static_cast<long double>(unit->count());
  } while (!in.done());
  if (nanoseconds > kLongestDuration.count()) in.fail("it is longer than ten years");
  return Duration{std::llround(nanoseconds)};
}

double parse_number(std::string_view text) {
  Scanner in(text, "a number", "1.25");
  const long double value = in.number();
  in.finish();
  if (value > std::numeric_limits<double>::max()) in.fail("it is too large");
  return static_cast<double>(value);
}

std::uint32_t parse_count(std::string_view text) {
  Scanner in(text, "a count", "12");
  const long double value = in.number();
  in.finish();
  if (value != std::floor(value)) in.fail("it must be a whole number");
  if (value > std::numeric_limits<std::uint32_t>::max()) in.fail("it is too large");
  return static_cast<std::uint32_t>(value);
}

bool parse_bool(std::string_view text) {
  const std::string word = to_lower(trim(text));
  if (is_one_of(word, {"true", "yes", "on", "1"})) return true;
  if (is_one_of(word, {"false", "no", "off", "0"})) return false;
  throw Error(Errc::invalid_argument,
              fmt::format("\"{}\" is neither true nor false", printable(text)));
}

Endpoint parse_endpoint(std::string_view text, std::uint16_t default_port) {
  const Scanner in(text, "an address", "HOST:PORT");
  std::string_view host = trim(text);
  if (host.empty()) in.fail("it is empty");
  if (host.find("://") != std::string_view::npos) in.fail("write HOST:PORT, without a scheme");

  std::optional<std::string_view> port;
  if (host.find_first_not_of(kDigits) == std::string_view::npos) {
    port = std::exchange(host, "");
  } else if (const auto colon = host.rfind(':'); colon != host.npos && !host.ends_with(']')) {
    port = host.substr(colon + 1);
    host = host.substr(0, colon);
  }
  if (host.size() > 2 && host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    in.fail("put an IPv6 address in brackets, as in [::1]:7420");
  }
  if (host.find_first_of(" \t/[]@,") != std::string_view::npos || printable(host) != host) {
    in.fail("the host must be a name or an IP address");
  }

  Endpoint result{.port = default_port};
  if (!host.empty()) result.host = host;
  if (port) {
    if (!read_whole(*port, result.port)) in.fail("the port must be a number from 0 to 65535");
  }
  return result;
}

}  // namespace sluice
