#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "sluice/error.h"

// Named values that a person wrote, in a flag, a variable or a file. Every error thrown here is
// Errc::invalid_argument, and begins with where the value stands.
namespace sluice::cli {

struct Value {
  std::string text;
  // Such as "--memory", "SLUICE_MEMORY" or "sluice.toml:7: memory".
  std::string origin;
  // The folder of the file that it came from, if any.
  std::string folder;

  [[noreturn]] void fail(std::string_view why) const;

  // A relative path in a file is relative to that file.
  [[nodiscard]] std::string path() const;

  // `parse` takes the text and throws Error, like the functions of base/units.h.
  template <typename Parse>
  [[nodiscard]] auto as(const Parse& parse) const {
    try {
      return parse(text);
    } catch (const Error& error) {
      fail(error.what());
    }
  }
};

class Settings {
 public:
  virtual ~Settings() = default;

  [[nodiscard]] virtual std::optional<Value> find(std::string_view key) const = 0;

  [[nodiscard]] Value require(std::string_view key) const;

  // Empty if it is not set.
  [[nodiscard]] std::string text(std::string_view key) const;

  // False if it is not set.
  [[nodiscard]] bool enabled(std::string_view key) const;

  template <typename Parse>
  [[nodiscard]] auto get(std::string_view key, const Parse& parse) const
      -> std::optional<std::invoke_result_t<const Parse&, std::string>> {
    if (const auto value = find(key)) return value->as(parse);
    return std::nullopt;
  }

 private:
  [[nodiscard]] virtual std::string describe_missing(std::string_view key) const = 0;
};

// The place of `text` among `names`, in any letter case.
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

}  // namespace sluice::cli
