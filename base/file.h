#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sluice {

// An open file or folder. Every failure throws Errc::io, with the path and the cause.
class File {
 public:
  // `flags` are those of open(2). A new file is for its owner alone.
  File(std::string path, int flags);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // Returns false if the file is locked already. The lock is released when this object is destroyed
  // or the process ends.
  [[nodiscard]] bool try_lock();
  // Throws if the file has more than `limit` bytes.
  [[nodiscard]] std::string read_all(std::size_t limit = std::string::npos);
  void write(std::string_view bytes);
  // Returns once the disk has all that was written.
  void sync();
  void rename(std::string path);

 private:
  [[noreturn]] void fail(std::string_view action) const;

  std::string path_;
  int descriptor_;
};

// A config or secret file of at most 16 MiB, without its byte order mark. It may be a pipe.
// Throws Errc::invalid_argument.
[[nodiscard]] std::string read_text_file(const std::string& path);

}  // namespace sluice
