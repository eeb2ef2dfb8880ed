#include "cli/terminal.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/format.h"

namespace sluice::cli {
namespace {

std::string_view variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

winsize window_of(std::FILE* stream) {
  winsize size{};
  const bool known = ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return known && size.ws_row > 2 ? size : winsize{.ws_row = 24, .ws_col = 80};
}

void write_now(std::FILE* stream, std::string_view text) {
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  if (!written && stream == stdout) throw std::system_error(errno, std::generic_category());
}

}  // namespace

bool is_terminal(std::FILE* stream) {
  return isatty(fileno(stream)) == 1 && variable("TERM") != "dumb";
}

bool wants_colour(std::FILE* stream) { return is_terminal(stream) && variable("NO_COLOR").empty(); }

std::size_t terminal_width(std::FILE* stream) { return window_of(stream).ws_col; }

void print_lines(std::FILE* stream, const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) text.append(line).push_back('\n');
  write_now(stream, text);
}

void announce(const std::string& line, const LogSink& log) try {
  print_lines(stdout, {line});
} catch (const std::system_error& error) {
  std::clearerr(stdout);
  log(LogLevel::warning,
      fmt::format("cannot write \"{}\" to standard output: {}", line, error.code().message()));
}

void print_error(std::string_view message) {
  std::fputs(fmt::format("sluice: {}\n", printable(message)).c_str(), stderr);
}

void LiveLines::draw(const Lines& lines) {
  // The cursor cannot go back over lines that wrapped or scrolled away, so neither may happen.
  Lines shown = lines;
  if (const std::size_t room = window_of(terminal_).ws_row - 1; shown.size() > room) {
    shown.resize(room);
    shown.back() = fmt::format("... and {} more lines", lines.size() - room + 1);
  }
  std::string frame = drawn_ > 0 ? fmt::format("\x1b[{}A", drawn_) : "";
  frame += "\x1b[?7l";
  for (const std::string& line : shown) frame += "\r\x1b[K" + line + "\n";
  frame += "\x1b[?7h\x1b[J";
  write_now(terminal_, frame);
  drawn_ = shown.size();
}

}  // namespace sluice::cli
