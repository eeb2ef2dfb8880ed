#pragma once

#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::cli {

using Lines = std::vector<std::string>;

// Whether `stream` is a terminal that can move its cursor.
[[nodiscard]] bool is_terminal(std::FILE* stream);
[[nodiscard]] bool wants_colour(std::FILE* stream);
[[nodiscard]] std::size_t terminal_width(std::FILE* stream);

void print_lines(std::FILE* stream, const Lines& lines);

// Writes "sluice: MESSAGE" to standard error, with control characters escaped.
void print_error(std::string_view message);

// Lines at the bottom of a terminal that are drawn again in place. It leaves no mode switched on
// between two calls, so the process may be killed at any time.
class LiveLines {
 public:
  explicit LiveLines(std::FILE* terminal) : terminal_(terminal) {}

  void draw(const Lines& lines);

 private:
  std::FILE* terminal_;
  std::size_t drawn_ = 0;
};

}  // namespace sluice::cli
