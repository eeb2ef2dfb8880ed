#include "cli/settings/arguments.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <utility>

#include <fmt/core.h>

#include "base/check.h"

namespace sluice::cli {
namespace {

// A key that we know, but in another table, deserves a better hint than a near spelling.
void check_misplaced(const Table& table, const std::vector<std::string>& known,
                     std::span<const Option> options) {
  for (const std::string& key : table.keys()) {
    if (std::ranges::find(known, key) != known.end()) continue;
    for (const Option& option : options) {
      if (option.key == key && !option.table.empty()) {
        table.fail(key, fmt::format("this key belongs under [{}]", option.table));
      }
    }
  }
  table.allow_only(known);
}

}  // namespace

std::string Option::flag() const {
  std::string result = "--" + key;
  std::ranges::replace(result, '_', '-');
  return result;
}

std::string Option::variable() const {
  std::string result = "SLUICE_" + key;
  for (char& c : result) c = static_cast<char>(std::toupper(c));
  return result;
}

void check_config(const Table& config, std::span<const Option> options) {
  std::map<std::string, std::vector<std::string>> keys_by_table;
  std::vector<std::string> tables;
  for (const Option& option : options) {
    if (option.table.empty()) continue;
    std::vector<std::string>& keys = keys_by_table[option.table];
    if (keys.empty()) tables.push_back(option.table);
    if (std::ranges::find(keys, option.key) == keys.end()) keys.push_back(option.key);
  }
  check_misplaced(config, tables, options);
  for (const auto& [name, keys] : keys_by_table) check_misplaced(config.table(name), keys, options);
}

Arguments::Arguments(Options options, std::map<std::string, std::string> flags,
                     std::vector<std::string> operands)
    : options_(std::move(options)), flags_(std::move(flags)), operands_(std::move(operands)) {}

std::optional<Value> Arguments::find(std::string_view key) const {
  const Option& wanted = option(key);
  if (const auto flag = flags_.find(wanted.key); flag != flags_.end()) {
    return Value{flag->second, wanted.flag()};
  }
  if (wanted.table.empty() && key != "config") return std::nullopt;
  if (const char* text = std::getenv(wanted.variable().c_str()); text != nullptr && *text != 0) {
    return Value{text, wanted.variable()};
  }
  return config_.table(wanted.table).find(key);
}

const Option& Arguments::option(std::string_view key) const {
  const auto found = std::ranges::find(options_, key, &Option::key);
  SLUICE_CHECK(found != options_.end());
  return *found;
}

std::string Arguments::describe_missing(std::string_view key) const {
  const Option& missing = option(key);
  std::string text = fmt::format("{} {} is required", missing.flag(), missing.value_name);
  if (missing.table.empty()) return text;
  return fmt::format("{} (or {}, or {} under [{}] in the config file)", text, missing.variable(),
                     key, missing.table);
}

}  // namespace sluice::cli
