#include "worker/store/bucket/reader.h"

#include <cerrno>
#include <condition_variable>
#include <filesystem>
#include <ranges>
#include <system_error>
#include <unordered_map>

#include <fcntl.h>
#include <sys/mman.h>

#include "base/process.h"

namespace sluice::bucket {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kLargestInMemory = std::uint64_t{16} << 20U;
constexpr std::size_t kMostStaged = 16;
constexpr Duration kWaitForDownload = 500ms;
// A reader that has not asked again by then has gone.
constexpr Duration kKeptUnread = 5s;

// The blocks are allocated first, because writing to a mapped hole on a full disk raises SIGBUS.
std::shared_ptr<std::byte[]> map_temporary_file(std::uint64_t size) {
  std::error_code ignored;
  const std::string folder = std::filesystem::temp_directory_path(ignored);
  const process::Descriptor file(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  int error = file.get() < 0 ? errno : ::posix_fallocate(file.get(), 0, static_cast<off_t>(size));
  if (error == 0) {
    void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (memory != MAP_FAILED) {
      return {static_cast<std::byte*>(memory), [size](std::byte* bytes) { ::munmap(bytes, size); }};
    }
    error = errno;
  }
  throw Error(Errc::io, fmt::format("the coordinator cannot download it to a file in TMPDIR: {}",
                                    std::generic_category().message(error)));
}

std::shared_ptr<std::byte[]> allocate(std::uint64_t size) {
  return size > kLargestInMemory ? map_temporary_file(size) : std::make_shared<std::byte[]>(size);
}

}  // namespace

void verify(Catalog& catalog, const std::vector<ObjectRef>& objects, const Logger& log) try {
  // One listing shows a missing segment sooner than a read of each of its objects.
  catalog.scan_soon();
  for (const ObjectRef& object : objects | std::views::take(kMostStaged)) {
    const std::optional<ParkedObject> parked = catalog.find(object);
    if (!parked) continue;
    const auto memory = allocate(parked->object.size);
    catalog.read({*parked, {memory.get(), parked->object.size}, memory}, [](const auto&) {});
  }
} catch (const Error& error) {
  log(LogLevel::warning, "cannot verify a parked object: {}", error.what());
}

struct Reader::Staged {
  ObjectInfo object;
  std::shared_ptr<std::byte[]> memory;
  std::optional<TimePoint> ended_at;
  std::optional<Error> error;
};

struct Reader::Table {
  std::mutex mutex;
  std::condition_variable changed;
  std::unordered_map<ObjectRef, std::shared_ptr<Staged>> staged;
};

Reader::Reader(Catalog& catalog)
    : catalog_(catalog),
      table_(std::make_shared<Table>()),
      sweeper_(kKeptUnread, [this](const std::stop_token& /*stop*/) {
        const std::scoped_lock lock(table_->mutex);
        const TimePoint oldest = std::chrono::steady_clock::now() - kKeptUnread;
        std::erase_if(table_->staged, [&](const auto& entry) {
          return entry.second->ended_at.value_or(TimePoint::max()) < oldest;
        });
        read_ahead_.forget_unused_since(oldest);
        return kKeptUnread;
      }) {}

// Returns nothing if too many other objects are being read.
std::shared_ptr<Reader::Staged> Reader::stage(const ParkedObject& parked) {
  const ObjectInfo& object = parked.object;
  std::unique_lock lock(table_->mutex);
  const auto has_turn = [&] {
    return table_->staged.contains(ref_of(object)) || table_->staged.size() < kMostStaged;
  };
  if (!table_->changed.wait_for(lock, kWaitForDownload, has_turn)) return nullptr;
  const auto [entry, is_new] = table_->staged.try_emplace(ref_of(object));
  if (!is_new) return entry->second;
  const auto staged = entry->second = std::make_shared<Staged>(Staged{object});
  lock.unlock();

  const auto end = [table = table_, staged](std::optional<Error> error) {
    const std::scoped_lock relock(table->mutex);
    staged->ended_at = std::chrono::steady_clock::now();
    staged->error = std::move(error);
    table->changed.notify_all();
  };
  const std::uint64_t size = object.size;
  try {
    staged->memory = allocate(size);
    catalog_.read({parked, {staged->memory.get(), size}, staged->memory}, end);
  } catch (const Error& error) {
    end(error);
  }
  return staged;
}

std::optional<transfer::Payload> Reader::open(const ObjectRef& object) {
  const std::optional<ParkedObject> parked = catalog_.find(object);
  if (!parked) return {};
  if (auto payload = read_ahead_.find(*parked)) return payload;
  const std::shared_ptr<Staged> staged = stage(*parked);
  if (!staged) return {};
  std::unique_lock lock(table_->mutex);
  table_->changed.wait_for(lock, kWaitForDownload, [&] { return staged->ended_at.has_value(); });
  if (!staged->ended_at || staged->error) return {};
  table_->staged.erase(object);
  table_->changed.notify_all();
  return transfer::Payload{
      staged->object, {{staged->memory.get(), staged->object.size}}, staged->memory};
}

transfer::Absence Reader::explain(const ObjectRef& object) {
  if (!catalog_.find(object)) return {};
  const std::scoped_lock lock(table_->mutex);
  const auto found = table_->staged.find(object);
  if (found == table_->staged.end() || !found->second->error) return {.is_coming = true};
  return {.why = table_->staged.extract(found).mapped()->error->what()};
}

}  // namespace sluice::bucket
