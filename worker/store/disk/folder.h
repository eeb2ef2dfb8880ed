#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "worker/store/disk/format.h"

namespace sluice::parking {

// Throws Errc::no_room for a full disk, and Errc::io for any other `error`.
[[noreturn]] void throw_disk_error(int error, std::string_view action, const std::string& path);

// An open file descriptor, or none.
class File {
 public:
  File() = default;
  // Throws Error if it cannot be opened.
  File(const std::string& path, int flags);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

// A parking folder, locked against other processes for as long as this exists. Thread-safe.
class Folder {
 public:
  // Creates it if need be. Throws Error if it is in use, or of an unknown format.
  explicit Folder(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path_of(SegmentId segment) const;
  // Other files are left alone.
  [[nodiscard]] std::vector<SegmentId> segments() const;
  [[nodiscard]] std::uint64_t free_bytes() const;

  void note_new_file() { has_new_files_ = true; }
  // Makes the names of new files durable. Call it from one thread only.
  void sync();

 private:
  void check_format();

  std::string path_;
  File directory_;
  std::atomic<bool> has_new_files_ = true;
};

}  // namespace sluice::parking
