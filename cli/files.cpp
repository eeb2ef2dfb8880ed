#include "cli/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <memory>
#include <new>
#include <random>
#include <string_view>
#include <system_error>

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/format.h"
#include "sluice/error.h"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;

constexpr off_t kMapFrom = 256 << 10;

[[noreturn]] void fail(std::string_view verb, const std::string& path, std::string_view why) {
  throw Error(Errc::io, fmt::format("cannot {} {}: {}", verb, path, why));
}

[[noreturn]] void fail(std::string_view verb, const std::string& path, int error = errno) {
  fail(verb, path, std::generic_category().message(error));
}

Descriptor open_to_read(const std::string& path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) fail("read", path);
  return file;
}

std::string read_all(const Descriptor& file, const std::string& path) try {
  std::string contents;
  std::array<char, 64 << 10> block;
  while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0) fail("read", path);
    contents.append(block.data(), count);
  }
  return contents;
} catch (const std::bad_alloc&) {
  fail("read", path, "out of memory");
}

// Entries are looked up in their open folder, so that the kernel does not walk each whole path.
class Collector {
 public:
  explicit Collector(const OnFound& on_found) : on_found_(on_found) {}

  void add(const std::string& path) {
    const Entry entry{AT_FDCWD, path.c_str(), path};
    const struct stat status = status_of(entry);
    if (S_ISDIR(status.st_mode)) {
      add_folder(path, "");
    } else if (S_ISREG(status.st_mode)) {
      add_file(entry, fs::path(path).filename(), status);
    } else {
      fail("store", path, "it is neither a file nor a folder");
    }
  }

  Inputs finish() && {
    std::vector<InputFile>& files = inputs_.files;
    std::ranges::sort(files, {}, &InputFile::key);
    const auto repeats = std::ranges::unique(files, [](const InputFile& a, const InputFile& b) {
      if (a.key == b.key && !fs::equivalent(a.path, b.path)) {
        clash(a, b, fmt::format("have the key \"{}\"", a.key));
      }
      return a.key == b.key;
    });
    files.erase(repeats.begin(), repeats.end());

    for (auto file = files.begin(); file != files.end(); ++file) {
      // The keys that begin with this one follow it directly, and most keys have none.
      const auto next = std::next(file);
      if (next == files.end() || !next->key.starts_with(file->key)) continue;
      const std::string folder = file->key + "/";
      const auto below = std::ranges::lower_bound(next, files.end(), folder, {}, &InputFile::key);
      if (below != files.end() && below->key.starts_with(folder)) {
        clash(*file, *below, fmt::format("need \"{}\", as a file and as a folder", file->key));
      }
    }
    return std::move(inputs_);
  }

 private:
  struct Entry {
    int folder;
    const char* name;
    std::string path;
  };

  static struct stat status_of(const Entry& entry, int flags = 0) {
    struct stat status{};
    if (::fstatat(entry.folder, entry.name, &status, flags) != 0) fail("read", entry.path);
    return status;
  }

  [[noreturn]] static void clash(const InputFile& a, const InputFile& b, std::string_view why) {
    throw Error(Errc::invalid_argument,
                fmt::format("{} and {} both {}; put the folder that holds them instead", a.path,
                            b.path, why));
  }

  void add_folder(const std::string& path, const std::string& prefix) {
    const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(path.c_str()), ::closedir);
    if (!folder) fail("read", path);
    const std::string parent = path.ends_with('/') ? path : path + '/';
    for (;;) {
      errno = 0;
      const dirent* const found = ::readdir(folder.get());
      if (found == nullptr) break;
      const std::string_view name = found->d_name;
      if (name == "." || name == "..") continue;
      const Entry entry{::dirfd(folder.get()), found->d_name, parent + found->d_name};
      const struct stat status = status_of(entry);
      if (S_ISREG(status.st_mode)) {
        add_file(entry, prefix + entry.name, status);
      } else if (S_ISDIR(status_of(entry, AT_SYMLINK_NOFOLLOW).st_mode)) {
        add_folder(entry.path, prefix + entry.name + "/");
      } else {
        inputs_.skipped.push_back(entry.path);
      }
    }
    if (errno != 0) fail("read", path);
  }

  void add_file(const Entry& entry, std::string key, const struct stat& status) {
    // The file will be opened by its whole path.
    if (entry.path.size() >= PATH_MAX) fail("read", entry.path, ENAMETOOLONG);
    if (::faccessat(entry.folder, entry.name, R_OK, 0) != 0) fail("read", entry.path);
    inputs_.files.push_back(
        {std::move(key), entry.path, static_cast<std::uint64_t>(status.st_size)});
    if (on_found_) on_found_(inputs_.files.back());
  }

  const OnFound& on_found_;
  Inputs inputs_;
};

// Returns nothing unless `key` is a plain relative path.
std::vector<std::string_view> path_steps(std::string_view key) {
  std::vector<std::string_view> steps;
  for (std::size_t at = 0; at <= key.size(); at += steps.back().size() + 1) {
    const std::string_view step = key.substr(at, key.find('/', at) - at);
    if (step.empty() || step == "." || step == ".." || step.find('\0') != step.npos) return {};
    steps.push_back(step);
  }
  return steps;
}

// Returns 0, or the error.
int write_and_close(Descriptor file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.get(), bytes.data(), bytes.size());
    if (count < 0) return errno;
    bytes = bytes.subspan(count);
  }
  return ::close(file.release()) == 0 ? 0 : errno;
}

}  // namespace

Inputs collect_inputs(const std::vector<std::string>& paths, const OnFound& on_found) {
  Collector collector(on_found);
  for (const std::string& path : paths) collector.add(path);
  return std::move(collector).finish();
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

FileContents::FileContents(const std::string& path) {
  const Descriptor file = open_to_read(path);
  struct stat status{};
  if (::fstat(file.get(), &status) == 0 && status.st_size >= kMapFrom) {
    const auto size = static_cast<std::size_t>(status.st_size);
    void* const start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (start != MAP_FAILED) {
      ::madvise(start, size, MADV_SEQUENTIAL);
      mapping_ = {static_cast<std::byte*>(start), size};
      return;
    }
    // A copy would need still more memory than the mapping.
    if (errno == ENOMEM) fail("read", path, "out of memory for its " + format_size(size));
  }
  copy_ = read_all(file, path);
}

FileContents::~FileContents() {
  if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
}

std::span<const std::byte> FileContents::bytes() const {
  return mapping_.empty() ? std::as_bytes(std::span(copy_)) : mapping_;
}

OutputFolder::OutputFolder(std::string path)
    : path_(std::move(path)),
      temporary_name_(fmt::format(".sluice-{}-{:08x}", ::getpid(), std::random_device{}())) {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) fail("create the folder", path_, error.value());
  root_ = Descriptor(::open(path_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (root_.get() < 0) fail("open the folder", path_);
}

void OutputFolder::write(const std::string& key, std::span<const std::byte> bytes) {
  const std::vector<std::string_view> steps = path_steps(key);
  if (steps.empty()) fail("write", '"' + key + '"', "the key is not a plain path inside " + path_);
  const int folder = enter(std::span(steps).first(steps.size() - 1), key);

  const char* const temporary = temporary_name_.c_str();
  Descriptor file(::openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (const int error = errno; file.get() < 0) fail("write", path_of(key), error);
  int error = write_and_close(std::move(file), bytes);
  if (error == 0 && ::renameat(folder, temporary, folder, std::string(steps.back()).c_str()) != 0) {
    error = errno;
  }
  if (error != 0) {
    ::unlinkat(folder, temporary, 0);
    fail("write", path_of(key), error);
  }
}

int OutputFolder::enter(std::span<const std::string_view> steps, const std::string& key) {
  const auto innermost = [&] {
    return (entered_.empty() ? root_ : entered_.back().descriptor).get();
  };
  const auto differs = std::ranges::mismatch(entered_, steps, {}, &Subfolder::name).in1;
  entered_.erase(differs, entered_.end());
  for (const std::string_view step : steps.subspan(entered_.size())) {
    std::string name(step);
    const bool exists = ::mkdirat(innermost(), name.c_str(), 0777) == 0 || errno == EEXIST;
    constexpr int kFlags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    Descriptor next(exists ? ::openat(innermost(), name.c_str(), kFlags) : -1);
    if (const int error = errno; next.get() < 0) {
      if (error == ENOTDIR) fail("write", path_of(key), name + " is a file or a link");
      fail("write", path_of(key), error);
    }
    entered_.push_back({std::move(name), std::move(next)});
  }
  return innermost();
}

std::string OutputFolder::path_of(const std::string& key) const { return fs::path(path_) / key; }

}  // namespace sluice::cli
