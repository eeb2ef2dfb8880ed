#include "cli/progress.h"

#include <algorithm>
#include <csignal>
#include <cstdio>

#include <fmt/core.h>

#include "base/format.h"
#include "cli/terminal.h"

namespace sluice::cli {
namespace {

constexpr Duration kRedrawEvery = std::chrono::milliseconds{100};
// Plain lines come less and less often, so that a long run does not flood a log.
constexpr Duration kShortestPlainPause = std::chrono::seconds{2};
constexpr Duration kLongestPlainPause = std::chrono::minutes{1};

// A write by this thread to a pipe whose reader has gone then fails, and does not end the process.
void block_sigpipe() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

// The line is cut to fit, because the cursor cannot go back over one that has wrapped.
void redraw(std::string_view line) {
  std::fputs(fmt::format("\r{}\x1b[K", line.substr(0, terminal_width(stderr) - 1)).c_str(), stderr);
}

}  // namespace

std::string render_file_progress(FileCount done, FileCount total, Duration elapsed) {
  const bool by_bytes = total.bytes > 0;
  const std::uint64_t percent = by_bytes
                                    ? 100 * done.bytes / total.bytes
                                    : 100 * done.files / std::max<std::uint64_t>(total.files, 1);
  const double rate = static_cast<double>(done.bytes) / std::max(to_seconds(elapsed), 1e-3);
  // Files may have grown since they were counted.
  return fmt::format("{}%, {} of {}, {}{}, {}, {}", std::min<std::uint64_t>(percent, 100),
                     done.files, count_of(total.files, "file"), format_size(done.bytes),
                     by_bytes ? " of " + format_size(total.bytes) : "", format_rate(rate),
                     format_duration(elapsed));
}

Progress::Progress() : is_live_(is_terminal(stderr)) {
  thread_.emplace(is_live_ ? kRedrawEvery : kShortestPlainPause, [this](const std::stop_token&) {
    block_sigpipe();
    const std::scoped_lock lock(mutex_);
    return show();
  });
}

Progress::~Progress() {
  thread_.reset();
  if (is_live_) redraw("");
}

void Progress::add(FileCount count) {
  const std::scoped_lock lock(mutex_);
  done_.files += count.files;
  done_.bytes += count.bytes;
  part_bytes_ = 0;
}

void Progress::start(FileCount total) {
  const std::scoped_lock lock(mutex_);
  started_at_ = std::chrono::steady_clock::now();
  done_ = {};
  total_ = total;
  if (is_live_) show();
}

FileCount Progress::done() const {
  const std::scoped_lock lock(mutex_);
  return done_;
}

void Progress::print_error(std::string_view message) {
  const std::scoped_lock lock(mutex_);
  if (is_live_) redraw("");
  cli::print_error(message);
}

// Returns the time until it is due again.
Duration Progress::show() {
  const Duration elapsed = std::chrono::steady_clock::now() - started_at_;
  const std::string line =
      total_ ? render_file_progress({done_.files, done_.bytes + part_bytes_}, *total_, elapsed)
             : fmt::format("found {}, {}", count_of(done_.files, "file"), format_size(done_.bytes));
  if (is_live_) {
    redraw(line);
    return kRedrawEvery;
  }
  std::fputs((line + "\n").c_str(), stderr);
  return std::clamp(elapsed, kShortestPlainPause, kLongestPlainPause);
}

}  // namespace sluice::cli
