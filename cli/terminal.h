#pragma once

#include <cstddef>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/log.h"

namespace sluice::cli {

using Lines = std::vector<std::string>;

// Whether `stream` is a terminal that can move its cursor.
[[nodiscard]] bool is_terminal(std::FILE* stream);
[[nodiscard]] bool wants_colour(std::FILE* stream);
[[nodiscard]] std::size_t terminal_width(std::FILE* stream);

// Throws std::system_error if standard output cannot be written, as fmt::print does, and
// `run_command_line` reports that. A failure of standard error is ignored: it only shows progress.
void print_lines(std::FILE* stream, const Lines& lines);

// Prints a line of a coordinator or a worker. A failure is only logged, because the fleet's data is
// worth more than the line.
void announce(const std::string& line, const LogSink& log);

// Writes "sluice: MESSAGE" to standard error, with control characters escaped.
void print_error(std::string_view message);

// Lines at the bottom of a terminal that are drawn again in place. It leaves no mode switched on
// between two calls, so the process may be killed at any time.
class LiveLines {
 public:
  explicit LiveLines(std::FILE* terminal) : terminal_(terminal) {}

  // Throws as `print_lines` does.
  void draw(const Lines& lines);

 private:
  std::FILE* terminal_;
  std::size_t drawn_ = 0;
};

}  // namespace sluice::cli
