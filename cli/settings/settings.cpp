#include "cli/settings/settings.h"

#include <fmt/format.h>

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

}  // namespace sluice::cli
