#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "sluice/notice.h"

// NoticeOptions as people type them. Every host makes its flags from this one table.
namespace sluice::notices {

struct Setting {
  // As in a config file, such as "metadata_url".
  std::string_view name;
  // What help calls its value, such as "URL". Empty for a switch, whose text is "true" or "false".
  std::string_view value_name;
  std::string_view help;
  // Throws Errc::invalid_argument, with a message that does not name the setting.
  void (*read)(std::string_view text, NoticeOptions& options);
};

[[nodiscard]] std::span<const Setting> settings();

// Takes texts by name. Throws Errc::invalid_argument, naming the setting, if either is wrong.
[[nodiscard]] NoticeOptions read_settings(const std::map<std::string, std::string>& texts);

}  // namespace sluice::notices
