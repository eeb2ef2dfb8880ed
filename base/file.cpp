#include "base/file.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include "sluice/error.h"

namespace sluice {

File::File(std::string path, int flags)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0600)) {
  if (descriptor_ < 0) fail("open");
}

File::~File() { ::close(descriptor_); }

bool File::try_lock() {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail("lock");
  return false;
}

std::string File::read_all(std::size_t limit) {
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, &buffer, buffer.size()))) {
    if (count < 0) fail("read");
    bytes.append(buffer.data(), count);
    if (bytes.size() > limit) {
      errno = EFBIG;
      fail("read");
    }
  }
  return bytes;
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) fail("write");
    bytes.remove_prefix(count);
  }
}

void File::sync() {
  if (::fsync(descriptor_) != 0) fail("sync");
}

void File::rename(std::string path) {
  if (std::rename(path_.c_str(), path.c_str()) != 0) fail("rename");
  path_ = std::move(path);
}

void File::fail(std::string_view action) const {
  const std::string cause = std::generic_category().message(errno);
  throw Error(Errc::io, fmt::format("cannot {} {}: {}", action, path_, cause));
}

std::string read_text_file(const std::string& path) try {
  constexpr std::size_t kLargestTextFile = 16 << 20;
  std::string text = File(path, O_RDONLY).read_all(kLargestTextFile);
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
} catch (const Error& error) {
  throw Error(Errc::invalid_argument, error.what());
}

}  // namespace sluice
