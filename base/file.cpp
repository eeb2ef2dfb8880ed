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

std::string File::read_all() {
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, &buffer, buffer.size()))) {
    if (count < 0) fail("read");
    bytes.append(buffer.data(), count);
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

}  // namespace sluice
