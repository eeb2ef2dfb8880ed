#include "cli/settings/policy.h"

#include "base/units.h"

namespace sluice::cli {
namespace {

double parse_safety_factor(std::string_view text) {
  const double factor = parse_number(text);
  if (factor < 1) throw Error(Errc::invalid_argument, "it must be at least 1");
  return factor;
}

}  // namespace

Options policy_options() {
  return {
      {"hold", "WHEN", "What ends a hold: replacement (default), latest or none", "policy"},
      {"while_holding", "WHAT", "What a holding worker does: work (default) or pause", "policy"},
      {"margin", "DURATION",
       "Finish this long before a deadline (default: a tenth of the notice, 2s to 15s)", "policy"},
      {"safety_factor", "NUMBER", "Multiplies the estimated drain time (default: 1.25)", "policy"},
      {"max_bandwidth", "RATE", "The most that an estimate believes of a link, as in 750Mbit/s",
       "policy"},
  };
}

Policy read_policy(const Settings& settings) {
  const auto parse_hold = one_of<Hold>(
      {{"replacement", Hold::replacement}, {"latest", Hold::latest}, {"none", Hold::none}});
  const auto parse_activity =
      one_of<WhileHolding>({{"work", WhileHolding::work}, {"pause", WhileHolding::pause}});
  const Policy defaults;
  return {
      .hold = settings.get("hold", parse_hold).value_or(defaults.hold),
      .while_holding =
          settings.get("while_holding", parse_activity).value_or(defaults.while_holding),
      .margin = settings.get("margin", parse_duration),
      .safety_factor =
          settings.get("safety_factor", parse_safety_factor).value_or(defaults.safety_factor),
      .max_bandwidth = settings.get("max_bandwidth", parse_rate),
  };
}

Policy read_policy_table(const Table& file) {
  std::vector<std::string> keys;
  for (const Option& option : policy_options()) keys.push_back(option.key);
  const Table table = file.table("policy");
  table.allow_only(keys);
  return read_policy(table);
}

}  // namespace sluice::cli
