#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/settings/settings.h"
#include "cli/settings/table.h"

namespace sluice::cli {

// The key "secret_file" is the flag --secret-file. With a `table`, it is also the variable
// SLUICE_SECRET_FILE, and a key of that table in the config file.
struct Option {
  std::string key;
  // What --help calls its value, such as "FILE". Empty for a switch.
  std::string value_name;
  std::string help;
  std::string table;

  [[nodiscard]] std::string flag() const;
  [[nodiscard]] std::string variable() const;
};

using Options = std::vector<Option>;

template <typename Result>
[[nodiscard]] Options as_options(std::span<const Setting<Result>> settings, const char* table) {
  Options options;
  for (const Setting<Result>& setting : settings) {
    options.push_back({std::string(setting.name), std::string(setting.value_name),
                       std::string(setting.help), table});
  }
  return options;
}

// Throws unless every key in `config` is the key of one of `options`, in its table.
void check_config(const Table& config, std::span<const Option> options);

// One command's settings: a flag beats a variable, which beats the config file.
class Arguments final : public Settings {
 public:
  Arguments(Options options, std::map<std::string, std::string> flags,
            std::vector<std::string> operands);

  void use_config(Table config) { config_ = std::move(config); }
  [[nodiscard]] const Table& config() const { return config_; }

  [[nodiscard]] std::optional<Value> find(std::string_view key) const override;
  [[nodiscard]] bool has_flag(const std::string& key) const { return flags_.contains(key); }
  [[nodiscard]] const std::vector<std::string>& operands() const { return operands_; }

 private:
  [[nodiscard]] const Option& option(std::string_view key) const;
  [[nodiscard]] std::string describe_missing(std::string_view key) const override;

  Options options_;
  std::map<std::string, std::string> flags_;  // by key
  std::vector<std::string> operands_;
  Table config_;
};

}  // namespace sluice::cli
