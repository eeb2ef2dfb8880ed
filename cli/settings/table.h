#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/settings/settings.h"

namespace sluice::cli {

// One table of a TOML file. Every error names the file and the line. Numbers and booleans are found
// as text, so a value means the same in a file as in a flag. Cheap to copy.
//
//   const Table file = Table::load(path);
//   file.allow_only({"policy", "worker"});
//   for (const Table& worker : file.tables("worker")) {
//     const auto memory = worker.require("memory").as(parse_size);
//     const auto grace = worker.get("grace", parse_duration);
//   }
class Table final : public Settings {
 public:
  // An empty table.
  Table();

  [[nodiscard]] static Table load(const std::string& path);
  [[nodiscard]] static Table parse(std::string_view text, const std::string& path);

  // In the order of the file.
  [[nodiscard]] std::vector<std::string> keys() const;

  // Throws for the first other key, and suggests the nearest of these.
  void allow_only(const std::vector<std::string>& known) const;

  [[nodiscard]] std::optional<Value> find(std::string_view key) const override;

  // These give an empty result if the key is absent, and throw if it holds something else.
  [[nodiscard]] Table table(std::string_view key) const;
  [[nodiscard]] std::vector<Table> tables(std::string_view key) const;
  [[nodiscard]] std::vector<Value> strings(std::string_view key) const;

  // Throws an error at the line of `key`, or of the table if there is no such key.
  [[noreturn]] void fail(std::string_view key, std::string_view why) const;

 private:
  struct Node;
  explicit Table(std::shared_ptr<const Node> node);

  [[nodiscard]] std::string place(std::string_view key) const;
  [[nodiscard]] std::string describe_missing(std::string_view key) const override;

  std::shared_ptr<const Node> node_;
};

}  // namespace sluice::cli
