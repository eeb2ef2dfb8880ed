#include "base/settings.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "sluice/error.h"

namespace sluice {
namespace {

using Text = std::string_view;

// In the order of Protect.
constexpr std::array kProtectNames{"off", "short-notice", "no-notice"};

constexpr std::array<Setting<Policy>, 7> kPolicySettings{{
    {"hold", "WHEN", "What ends a hold: replacement (default), latest or none",
     [](Text text, Policy& out) {
       out.hold = one_of<Hold>({{"replacement", Hold::replacement},
                                {"latest", Hold::latest},
                                {"none", Hold::none}})(text);
     }},
    {"while_holding", "WHAT", "What a holding worker does: work (default) or pause",
     [](Text text, Policy& out) {
       out.while_holding = one_of<WhileHolding>(
           {{"work", WhileHolding::work}, {"pause", WhileHolding::pause}})(text);
     }},
    {"early_copy", "HOW", "What a holding worker copies ahead: auto (default), all or sample",
     [](Text text, Policy& out) {
       out.early_copy = one_of<EarlyCopy>({{"auto", EarlyCopy::automatic},
                                           {"all", EarlyCopy::all},
                                           {"sample", EarlyCopy::sample}})(text);
     }},
    {"protect", "MODE", "Spare copies before any notice: off (default), short-notice or no-notice",
     [](Text text, Policy& out) { out.protect = parse_protect(text); }},
    {"margin", "DURATION",
     "Finish this long before a deadline (default: a tenth of the notice, 2s to 15s)",
     [](Text text, Policy& out) { out.margin = parse_duration(text); }},
    {"safety_factor", "NUMBER", "Multiplies the estimated drain time (default: 1.25)",
     [](Text text, Policy& out) {
       out.safety_factor = parse_number(text);
       if (out.safety_factor < 1) throw Error(Errc::invalid_argument, "it must be at least 1");
     }},
    {"max_bandwidth", "RATE", "The most that an estimate believes of a link, as in 750Mbit/s",
     [](Text text, Policy& out) { out.max_bandwidth = parse_rate(text); }},
}};

}  // namespace

std::span<const Setting<Policy>> policy_settings() { return kPolicySettings; }

// The keys beside this value are written with underscores, so people write it that way too.
Protect parse_protect(std::string_view text) {
  std::string name(text);
  std::ranges::replace(name, '_', '-');
  return static_cast<Protect>(parse_choice(name, {kProtectNames.begin(), kProtectNames.end()}));
}

const char* name_of(Protect mode) { return kProtectNames.at(static_cast<std::size_t>(mode)); }

std::size_t parse_choice(std::string_view text, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, to_lower(trim(text)), to_lower);
  if (found != names.end()) return found - names.begin();
  throw Error(Errc::invalid_argument,
              fmt::format("\"{}\" is not one of {}{}", printable(text), fmt::join(names, ", "),
                          did_you_mean(text, names)));
}

void read_each(const NamedTexts& texts, const std::vector<std::string>& names,
               const std::function<void(std::size_t, std::string_view)>& read) {
  for (const auto& [name, text] : texts) {
    try {
      const auto found = std::ranges::find(names, name);
      if (found == names.end()) {
        throw Error(Errc::invalid_argument, "no such setting" + did_you_mean(name, names));
      }
      read(found - names.begin(), text);
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("{}: {}", printable(name), error.what()));
    }
  }
}

}  // namespace sluice
