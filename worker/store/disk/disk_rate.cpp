#include "worker/store/disk/disk_rate.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include <fcntl.h>
#include <unistd.h>

#include "base/vocabulary.h"
#include "worker/store/disk/folder.h"

namespace sluice::parking {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kRoundBytes = 8U << 20U;
constexpr std::size_t kRounds = 5;
constexpr std::chrono::seconds kEnoughTime{1};

// Returns false, with errno set, if not all of it is on the disk.
bool write_through(const File& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0) return false;
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return ::fdatasync(file.get()) == 0;
}

}  // namespace

std::uint64_t measure_disk_rate(const std::string& folder) {
  const std::string path = folder + "/sluice-disk-rate";
  const File file(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  ::unlink(path.c_str());
  // The data is random, because a file system may compress or deduplicate blocks.
  std::vector<std::uint64_t> noise(kRoundBytes / sizeof(std::uint64_t));
  std::mt19937_64 random;

  std::vector<Duration> times;
  const auto enough_at = Clock::now() + kEnoughTime;
  while (times.empty() || (times.size() < kRounds && Clock::now() < enough_at)) {
    std::ranges::generate(noise, std::ref(random));
    const auto began = Clock::now();
    if (!write_through(file, std::as_bytes(std::span(noise)))) {
      if (times.empty()) throw_disk_error(errno, "write to", folder);
      break;
    }
    times.push_back(Clock::now() - began);
  }
  // The median is used, because one round may hit an empty cache or another process's writes.
  std::ranges::sort(times);
  return static_cast<std::uint64_t>(kRoundBytes / to_seconds(times[times.size() / 2]));
}

}  // namespace sluice::parking
