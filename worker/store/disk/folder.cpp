#include "worker/store/disk/folder.h"

#include <array>
#include <cerrno>
#include <charconv>
#include <filesystem>
#include <system_error>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/format.h"
#include "sluice/error.h"

namespace sluice::parking {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormat = "sluice parking 1\n";

File open_folder(const std::string& path) {
  std::error_code error;
  const bool created = fs::create_directories(path, error);
  if (error) throw_disk_error(error.value(), "create", path);
  if (created) ::fsync(File(path + "/..", O_RDONLY | O_DIRECTORY).get());
  return {path, O_RDONLY | O_DIRECTORY};
}

}  // namespace

void throw_disk_error(int error, std::string_view action, const std::string& path) {
  throw Error(error == ENOSPC || error == EDQUOT ? Errc::no_room : Errc::io,
              fmt::format("cannot {} {}: {}", action, printable(path),
                          std::generic_category().message(error)));
}

File::File(const std::string& path, int flags)
    : descriptor_(::open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  if (descriptor_ < 0) throw_disk_error(errno, "open", path);
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Folder::Folder(std::string path) : path_(std::move(path)), directory_(open_folder(path_)) {
  if (::flock(directory_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) throw_disk_error(errno, "lock", path_);
    throw Error(Errc::refused, fmt::format("another process is parking in {}", printable(path_)));
  }
  check_format();
}

std::string Folder::path_of(SegmentId segment) const {
  return fmt::format("{}/{:016x}.park", path_, segment);
}

std::vector<SegmentId> Folder::segments() const {
  std::vector<SegmentId> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error)) {
    const std::string name = entry.path().filename();
    SegmentId id = 0;
    std::from_chars(name.data(), name.data() + name.size(), id, 16);
    if (name == fs::path(path_of(id)).filename()) found.push_back(id);
  }
  if (error) throw_disk_error(error.value(), "list", path_);
  return found;
}

std::uint64_t Folder::free_bytes() const {
  std::error_code ignored;
  return fs::space(path_, ignored).available;
}

void Folder::sync() {
  if (!has_new_files_.exchange(false) || ::fsync(directory_.get()) == 0) return;
  has_new_files_ = true;
  throw_disk_error(errno, "sync", path_);
}

void Folder::check_format() {
  const std::string path = path_ + "/sluice-parking";
  const File file(path, O_RDWR | O_CREAT);
  std::array<char, 64> buffer{};
  const ssize_t size = ::read(file.get(), buffer.data(), buffer.size());
  if (size < 0) throw_disk_error(errno, "read", path);

  if (size == 0) {
    if (::write(file.get(), kFormat.data(), kFormat.size()) < 0 || ::fsync(file.get()) != 0) {
      throw_disk_error(errno, "write", path);
    }
  } else if (const std::string_view found(buffer.data(), size); found != kFormat) {
    throw Error(Errc::io, fmt::format(R"({} says "{}", and this release reads only "{}")",
                                      printable(path), printable(found), printable(kFormat)));
  }
}

}  // namespace sluice::parking
