#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sluice/policy.h"

// Options as people type them. Every host makes its flags from the same tables.
namespace sluice {

template <typename Options>
struct Setting {
  // The setting's key in a config file, such as "metadata_url".
  std::string_view name;
  // What help calls its value, such as "URL". Empty for a switch, whose text is "true" or "false".
  std::string_view value_name;
  std::string_view help;
  // Throws Errc::invalid_argument, with a message that does not name the setting.
  void (*read)(std::string_view text, Options& options);
};

[[nodiscard]] std::span<const Setting<Policy>> policy_settings();

// Throws Errc::invalid_argument if the text names no mode.
[[nodiscard]] Protect parse_protect(std::string_view text);
[[nodiscard]] const char* name_of(Protect mode);

// Returns the index of `text` in `names`, ignoring case. Throws Errc::invalid_argument if it is not
// there.
[[nodiscard]] std::size_t parse_choice(std::string_view text,
                                       const std::vector<std::string>& names);

// Makes a parser for an enumeration.
template <typename Enum>
[[nodiscard]] auto one_of(std::initializer_list<std::pair<const char*, Enum>> choices) {
  std::vector<std::string> names;
  std::vector<Enum> values;
  for (const auto& [name, value] : choices) {
    names.emplace_back(name);
    values.push_back(value);
  }
  return [names, values](std::string_view text) { return values[parse_choice(text, names)]; };
}

using NamedTexts = std::map<std::string, std::string>;

// Calls `read` with each text and the index of its name in `names`. Throws Errc::invalid_argument,
// naming the setting, if the name is unknown or `read` throws.
void read_each(const NamedTexts& texts, const std::vector<std::string>& names,
               const std::function<void(std::size_t, std::string_view)>& read);

template <typename Options>
[[nodiscard]] Options read_settings(std::span<const Setting<Options>> table,
                                    const NamedTexts& texts) {
  std::vector<std::string> names;
  for (const Setting<Options>& setting : table) names.emplace_back(setting.name);
  Options options;
  read_each(texts, names,
            [&](std::size_t place, std::string_view text) { table[place].read(text, options); });
  return options;
}

}  // namespace sluice
