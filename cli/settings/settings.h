#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/settings.h"
#include "sluice/error.h"

// Named values that a person wrote, in a flag, a variable or a file. Every error thrown here is
// Errc::invalid_argument, and begins with the value's origin.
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

  template <typename Result>
  [[nodiscard]] Result read(std::span<const Setting<Result>> settings) const {
    Result result;
    for (const Setting<Result>& setting : settings) {
      if (auto value = find(setting.name)) {
        if (setting.value_name == "FILE") value->text = value->path();
        value->as([&](std::string_view text) { setting.read(text, result); });
      }
    }
    return result;
  }

 private:
  [[nodiscard]] virtual std::string describe_missing(std::string_view key) const = 0;
};

}  // namespace sluice::cli
