#include "cli/settings/fleet.h"

#include "base/units.h"

namespace sluice::cli {
namespace {

// A program that is named by a relative path is found from the config file.
std::vector<std::string> read_command(const Table& table, const char* key, bool required) {
  std::vector<std::string> words;
  for (const Value& word : table.strings(key)) {
    const bool is_path = words.empty() && word.text.find('/') != std::string::npos;
    words.push_back(is_path ? word.path() : word.text);
  }
  if (required && words.empty()) table.fail(key, "a command provider needs this command");
  return words;
}

}  // namespace

Options fleet_keys() {
  Options keys;
  for (const char* key : {"min", "max", "idle_timeout", "boot_timeout", "reconcile_every", "lease",
                          "pools", "fallback_after", "hint_launches", "adopt"}) {
    keys.push_back({.key = key, .table = "fleet"});
  }
  for (const char* key : {"kind", "launch", "terminate", "list", "timeout"}) {
    keys.push_back({.key = key, .table = "provider"});
  }
  return keys;
}

FleetOptions read_fleet(const Table& config) {
  const Table table = config.table("fleet");
  FleetOptions fleet;
  const auto read = [&](const char* key, auto& field, auto parse) {
    if (const auto value = table.get(key, parse)) field = *value;
  };
  read("min", fleet.min, parse_count);
  read("max", fleet.max, parse_count);
  read("idle_timeout", fleet.idle_timeout, parse_duration);
  read("boot_timeout", fleet.boot_timeout, parse_duration);
  read("reconcile_every", fleet.reconcile_every, parse_duration);
  read("lease", fleet.lease, parse_duration);
  read("fallback_after", fleet.fallback_after, parse_duration);
  read("hint_launches", fleet.hint_launches, parse_count);
  read("adopt", fleet.adopt, parse_bool);
  for (const Value& pool : table.strings("pools")) fleet.pools.push_back(pool.text);
  return fleet;
}

std::optional<ProviderOptions> read_provider(const Table& config) {
  const Table table = config.table("provider");
  if (table.keys().empty()) return {};
  const ProviderKind kind = table.require("kind").as(
      one_of<ProviderKind>({{"local", ProviderKind::local}, {"command", ProviderKind::command}}));
  const bool by_command = kind == ProviderKind::command;
  for (const char* key : {"terminate", "list"}) {
    if (!by_command && !table.strings(key).empty()) table.fail(key, "it needs kind = \"command\"");
  }
  return ProviderOptions{
      .kind = kind,
      .launch = read_command(table, "launch", by_command),
      .terminate = read_command(table, "terminate", by_command),
      .list = read_command(table, "list", by_command),
      .timeout = table.get("timeout", parse_duration).value_or(ProviderOptions{}.timeout),
  };
}

}  // namespace sluice::cli
