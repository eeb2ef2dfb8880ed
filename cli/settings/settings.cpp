#include "cli/settings/settings.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace sluice::cli {

void Value::fail(std::string_view why) const {
  throw Error(Errc::invalid_argument, fmt::format("{}: {}", origin, why));
}

std::string Value::path() const {
  return folder.empty() || text.starts_with('/') ? text : folder + "/" + text;
}

Value Settings::require(std::string_view key) const {
  if (auto value = find(key)) return *value;
  throw Error(Errc::invalid_argument, describe_missing(key));
}

std::string Settings::text(std::string_view key) const { return find(key).value_or(Value{}).text; }

bool Settings::enabled(std::string_view key) const { return get(key, parse_bool).value_or(false); }

std::size_t parse_choice(std::string_view text, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, to_lower(trim(text)));
  if (found != names.end()) return found - names.begin();
  throw Error(Errc::invalid_argument,
              fmt::format("\"{}\" is not one of {}{}", printable(text), fmt::join(names, ", "),
                          did_you_mean(text, names)));
}

}  // namespace sluice::cli
