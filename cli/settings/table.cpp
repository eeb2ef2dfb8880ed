#include "cli/settings/table.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include <fmt/format.h>
#include <toml++/toml.h>

#include "base/file.h"
#include "base/format.h"
#include "base/out_of_memory.h"
#include "base/text.h"

namespace sluice::cli {
namespace {

constexpr int kMaxKeyParts = 32;

// toml++ bounds the nesting of values, but recurses for every part of a dotted key.
void check_key_depth(std::string_view text, const std::string& path) {
  int line = 1;
  int parts = 1;
  char skipping_to = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\n') {
      ++line;
      parts = 1;
      skipping_to = 0;
    } else if (skipping_to != 0) {
      if (c == '\\' && skipping_to == '"') ++i;
      if (c == skipping_to) skipping_to = 0;
    } else if (c == '"' || c == '\'' || c == '#') {
      skipping_to = c == '#' ? '\n' : c;
    } else if (c == ',' || c == '=') {
      parts = 1;
    } else if (c == '.' && ++parts > kMaxKeyParts) {
      throw Error(Errc::invalid_argument,
                  fmt::format("{}:{}: a key has more than {} parts", path, line, kMaxKeyParts));
    }
  }
}

}  // namespace

struct Table::Node {
  // Shares ownership of the whole document.
  std::shared_ptr<const toml::table> table;
  std::string path;

  [[nodiscard]] Table child(const toml::table& inner) const {
    return Table(std::make_shared<Node>(Node{{table, &inner}, path}));
  }
};

Table::Table() : Table(std::make_shared<Node>(Node{std::make_shared<toml::table>()})) {}

Table::Table(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

Table Table::load(const std::string& path) {
  return while_doing("reading " + path, [&] { return parse(read_text_file(path), path); });
}

Table Table::parse(std::string_view text, const std::string& path) {
  check_key_depth(text, path);
  try {
    return Table(
        std::make_shared<Node>(Node{std::make_shared<toml::table>(toml::parse(text)), path}));
  } catch (const toml::parse_error& error) {
    // The parser's message does not help with the commonest mistake: an unquoted value, as in
    // `margin = 5s`.
    const std::string_view why = error.description();
    const bool bare_value = why.find("parsing key-value pair: expected '='") == why.npos &&
                            why.find("table header") == why.npos &&
                            why.find("string") == why.npos && why.find("redefine") == why.npos;
    throw Error(Errc::invalid_argument,
                fmt::format("{}:{}: {}{}", path, error.source().begin.line, why,
                            bare_value ? " (words, sizes and durations go in \"quotes\")" : ""));
  }
}

std::vector<std::string> Table::keys() const {
  std::vector<std::string> result;
  for (const auto& entry : *node_->table) result.emplace_back(entry.first.str());
  std::ranges::sort(result, {}, [this](const std::string& key) {
    const toml::source_position start = node_->table->get(key)->source().begin;
    return std::pair(start.line, start.column);
  });
  return result;
}

void Table::allow_only(const std::vector<std::string>& known) const {
  for (const std::string& key : keys()) {
    if (std::ranges::find(known, key) != known.end()) continue;
    std::string hint = did_you_mean(key, known);
    if (hint.empty()) hint = fmt::format("; the keys here are {}", fmt::join(known, ", "));
    fail(key, "unknown key" + hint);
  }
}

std::optional<Value> Table::find(std::string_view key) const {
  const toml::node* const node = node_->table->get(key);
  if (node == nullptr) return std::nullopt;
  Value value{.origin = place(key), .folder = std::filesystem::path(node_->path).parent_path()};
  if (const auto* text = node->as_string()) {
    value.text = text->get();
  } else if (const auto* integer = node->as_integer()) {
    value.text = fmt::to_string(integer->get());
  } else if (const auto* real = node->as_floating_point()) {
    value.text = fmt::to_string(real->get());
  } else if (const auto* boolean = node->as_boolean()) {
    value.text = fmt::to_string(boolean->get());
  } else {
    fail(key, "expected one string, number or boolean");
  }
  return value;
}

Table Table::table(std::string_view key) const {
  const toml::node* const node = node_->table->get(key);
  if (node == nullptr) return {};
  if (!node->is_table()) fail(key, fmt::format("expected a table, written [{}]", key));
  return node_->child(*node->as_table());
}

std::vector<Table> Table::tables(std::string_view key) const {
  const toml::node* const node = node_->table->get(key);
  if (node == nullptr) return {};
  const toml::array* const array = node->as_array();
  if (array == nullptr || (!array->empty() && !array->is_array_of_tables())) {
    fail(key, fmt::format("expected a list of tables, written [[{0}]] or {0} = [{{ ... }}]", key));
  }
  std::vector<Table> result;
  for (const toml::node& element : *array) result.push_back(node_->child(*element.as_table()));
  return result;
}

std::vector<Value> Table::strings(std::string_view key) const {
  const toml::node* const node = node_->table->get(key);
  if (node == nullptr) return {};
  const toml::array* const array = node->as_array();
  if (array == nullptr || (!array->empty() && !array->is_homogeneous<std::string>())) {
    fail(key, fmt::format(R"(expected a list of strings, written {} = ["one", "two"])", key));
  }
  const std::string folder = std::filesystem::path(node_->path).parent_path();
  std::vector<Value> result;
  for (const toml::node& element : *array)
    result.push_back({element.as_string()->get(), place(key), folder});
  return result;
}

void Table::fail(std::string_view key, std::string_view why) const {
  Value{.origin = place(key)}.fail(why);
}

std::string Table::place(std::string_view key) const {
  const toml::node* node = node_->table->get(key);
  if (node == nullptr) node = node_->table.get();
  return fmt::format("{}:{}: {}", node_->path, node->source().begin.line, printable(key));
}

std::string Table::describe_missing(std::string_view key) const {
  return place(key) + ": missing from this table";
}

}  // namespace sluice::cli
