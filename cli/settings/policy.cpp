#include "cli/settings/policy.h"

namespace sluice::cli {

Options policy_options() { return as_options(policy_settings(), "policy"); }

Policy read_policy(const Settings& settings) { return settings.read(policy_settings()); }

Policy read_policy_table(const Table& file) {
  std::vector<std::string> keys;
  for (const Option& option : policy_options()) keys.push_back(option.key);
  const Table table = file.table("policy");
  table.allow_only(keys);
  return read_policy(table);
}

}  // namespace sluice::cli
