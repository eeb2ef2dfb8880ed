#include "python/binding/settings.h"

#include <fmt/core.h>

#include "base/units.h"
#include "sluice/error.h"

namespace sluice::python {
namespace {

template <typename Enum>
Enum choose(const std::string& text, const std::map<std::string, Enum>& choices) {
  if (const auto found = choices.find(text); found != choices.end()) return found->second;
  throw Error(Errc::invalid_argument, fmt::format("\"{}\" is not one of its values", text));
}

template <typename Read>
void read_each(const NamedSettings& settings, Read read) {
  for (const auto& [name, text] : settings) {
    try {
      if (!read(name, text)) throw Error(Errc::invalid_argument, "there is no such setting");
    } catch (const Error& error) {
      throw Error(Errc::invalid_argument, fmt::format("{}: {}", name, error.what()));
    }
  }
}

}  // namespace

Policy policy_from(const NamedSettings& settings) {
  Policy policy;
  read_each(settings, [&](const std::string& name, const std::string& text) {
    if (name == "hold") {
      policy.hold = choose<Hold>(
          text,
          {{"replacement", Hold::replacement}, {"latest", Hold::latest}, {"none", Hold::none}});
    } else if (name == "while_holding") {
      policy.while_holding = choose<WhileHolding>(
          text, {{"work", WhileHolding::work}, {"pause", WhileHolding::pause}});
    } else if (name == "margin") {
      policy.margin = parse_duration(text);
    } else if (name == "safety_factor") {
      policy.safety_factor = parse_number(text);
    } else if (name == "max_bandwidth") {
      policy.max_bandwidth = parse_rate(text);
    } else {
      return false;
    }
    return true;
  });
  return policy;
}

}  // namespace sluice::python
