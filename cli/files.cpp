#include "cli/files.h"

#include <array>
#include <cerrno>
#include <filesystem>
#include <limits>
#include <map>
#include <random>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sluice/error.h"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestTextFile = 16 << 20;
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

std::string read_all(const Descriptor& file, const std::string& path, std::size_t limit) {
  std::string contents;
  std::array<char, 64 << 10> block;
  while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0) fail("read", path);
    contents.append(block.data(), count);
    if (contents.size() > limit) fail("read", path, EFBIG);
  }
  return contents;
}

class Collector {
 public:
  void add(const fs::path& path) {
    const fs::file_status status = status_of(path);
    if (fs::is_directory(status)) {
      add_folder(path, "");
    } else if (fs::is_regular_file(status)) {
      add_file(path, path.filename());
    } else {
      fail("store", path, "it is neither a file nor a folder");
    }
  }

  Inputs finish() && {
    for (const auto& [key, path] : paths_) {
      const auto below = paths_.lower_bound(key + "/");
      if (below != paths_.end() && below->first.starts_with(key + "/")) {
        clash(path, below->second, fmt::format("need \"{}\", as a file and as a folder", key));
      }
      inputs_.files.push_back({key, path});
    }
    return std::move(inputs_);
  }

 private:
  static fs::file_status status_of(const fs::path& path) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) fail("read", path, error.value());
    return status;
  }

  [[noreturn]] static void clash(const std::string& a, const std::string& b, std::string_view why) {
    throw Error(
        Errc::invalid_argument,
        fmt::format("{} and {} both {}; put the folder that holds them instead", a, b, why));
  }

  void add_folder(const fs::path& folder, const std::string& prefix) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      const std::string key = prefix + entry.path().filename().string();
      const fs::file_status status = status_of(entry);
      if (fs::is_regular_file(status)) {
        add_file(entry, key);
      } else if (fs::is_directory(status) && !entry.is_symlink()) {
        add_folder(entry, key + "/");
      } else {
        inputs_.skipped.push_back(entry.path());
      }
    }
    if (error) fail("read", folder, error.value());
  }

  void add_file(const fs::path& path, const std::string& key) {
    if (::access(path.c_str(), R_OK) != 0) fail("read", path);
    const auto [known, is_new] = paths_.emplace(key, path);
    if (!is_new && !fs::equivalent(known->second, path)) {
      clash(known->second, path, fmt::format("have the key \"{}\"", key));
    }
  }

  std::map<std::string, std::string> paths_;  // by key
  Inputs inputs_;
};

// Returns nothing unless `key` is a plain relative path.
std::vector<std::string> path_steps(std::string_view key) {
  std::vector<std::string> steps(1);
  for (const char c : key) {
    if (c == '/') {
      steps.emplace_back();
    } else {
      steps.back() += c;
    }
  }
  for (const std::string& step : steps) {
    if (step.empty() || step == "." || step == ".." || step.find('\0') != step.npos) return {};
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

std::string read_text_file(const std::string& path) try {
  std::string text = read_all(open_to_read(path), path, kLargestTextFile);
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
} catch (const Error& error) {
  throw Error(Errc::invalid_argument, error.what());
}

Inputs collect_inputs(const std::vector<std::string>& paths) {
  Collector collector;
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
  }
  copy_ = read_all(file, path, std::numeric_limits<std::size_t>::max());
}

FileContents::~FileContents() {
  if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
}

std::span<const std::byte> FileContents::bytes() const {
  return mapping_.empty() ? std::as_bytes(std::span(copy_)) : mapping_;
}

OutputFolder::OutputFolder(std::string path) : path_(std::move(path)) {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) fail("create the folder", path_, error.value());
  root_ = Descriptor(::open(path_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (root_.get() < 0) fail("open the folder", path_);
}

void OutputFolder::write(const std::string& key, std::span<const std::byte> bytes) const {
  const std::vector<std::string> steps = path_steps(key);
  if (steps.empty()) fail("write", '"' + key + '"', "the key is not a plain path inside " + path_);
  const std::string path = fs::path(path_) / key;

  Descriptor below(-1);
  int folder = root_.get();
  for (const std::string& step : std::span(steps).first(steps.size() - 1)) {
    if (::mkdirat(folder, step.c_str(), 0777) != 0 && errno != EEXIST) fail("write", path);
    const int next = ::openat(folder, step.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (next < 0 && errno == ENOTDIR) fail("write", path, step + " is a file or a link");
    if (next < 0) fail("write", path);
    below = Descriptor(next);
    folder = next;
  }

  const std::string temporary =
      fmt::format(".sluice-{}-{:08x}", ::getpid(), std::random_device{}());
  Descriptor file(
      ::openat(folder, temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) fail("write", path);
  int error = write_and_close(std::move(file), bytes);
  if (error == 0 && ::renameat(folder, temporary.c_str(), folder, steps.back().c_str()) != 0) {
    error = errno;
  }
  if (error != 0) {
    ::unlinkat(folder, temporary.c_str(), 0);
    fail("write", path, error);
  }
}

}  // namespace sluice::cli
