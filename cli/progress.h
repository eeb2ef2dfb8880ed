#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/periodic_thread.h"
#include "base/vocabulary.h"

namespace sluice::cli {

struct FileCount {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
};

// "42%, 21 of 50 files, 4.2 MB of 10.0 MB, 2.1 MB/s, 2.0 s". A total of 0 bytes is left out, and
// the percentage is then of the files.
[[nodiscard]] std::string render_file_progress(FileCount done, FileCount total, Duration elapsed);

// Shows on standard error how far a command is with its files. On a terminal that is one line,
// which is drawn again in place and erased at the end. Elsewhere it is a plain line now and then,
// and none in a short run. Thread-safe.
class Progress {
 public:
  Progress();
  ~Progress();

  // Until `start`, what has been added is shown as found.
  void add(FileCount count);
  // Shows part of a file, until the next `add` counts the whole. It does not block.
  void add_part(std::uint64_t bytes) { part_bytes_ += bytes; }
  // Counts from 0 again, towards `total`.
  void start(FileCount total);
  [[nodiscard]] FileCount done() const;

  // Prints the error on a line of its own.
  void print_error(std::string_view message);

 private:
  Duration show();

  const bool is_live_;
  mutable std::mutex mutex_;
  TimePoint started_at_ = std::chrono::steady_clock::now();
  FileCount done_;
  std::atomic<std::uint64_t> part_bytes_ = 0;
  std::optional<FileCount> total_;
  std::optional<PeriodicThread> thread_;
};

}  // namespace sluice::cli
