#include "worker/store/disk/segment.h"

#include <algorithm>
#include <cerrno>
#include <random>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace sluice::parking {
namespace {

// A segment grows by at least this much, so that small objects share one call to the file system.
constexpr std::uint64_t kGrowthBytes = std::uint64_t{1} << 20U;

std::uint64_t page_bytes() { return ::sysconf(_SC_PAGESIZE); }
std::uint64_t page_below(std::uint64_t offset) { return offset & ~(page_bytes() - 1); }
std::uint64_t page_above(std::uint64_t offset) { return page_below(offset + page_bytes() - 1); }

}  // namespace

std::shared_ptr<Segment> Segment::create(std::shared_ptr<Folder> folder, std::uint64_t capacity) {
  std::random_device source;
  auto segment = std::make_shared<Segment>(std::move(folder),
                                           std::uniform_int_distribution<SegmentId>()(source));
  segment->growing_ = File(segment->folder_->path_of(segment->id_), O_RDWR | O_CREAT | O_EXCL);
  segment->folder_->note_new_file();
  segment->map(segment->growing_, capacity);
  return segment;
}

std::shared_ptr<Segment> Segment::load(std::shared_ptr<Folder> folder, SegmentId id, Scan& scan) {
  const std::string path = folder->path_of(id);
  const File file(path, O_RDWR);
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  if (size < 0) throw_disk_error(errno, "read", path);
  // The scan uses pread and not the mapping, where a bad sector or a hole on a full tmpfs would
  // raise SIGBUS.
  std::uint64_t unreadable = 0;
  scan = scan_segment(id, size, [&](std::uint64_t offset, std::span<std::byte> into) {
    std::ranges::fill(into, std::byte{});
    const ssize_t got = ::pread(file.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (got != std::ssize(into)) ++unreadable;
  });
  scan.damaged += unreadable;

  auto segment = std::make_shared<Segment>(std::move(folder), id);
  for (const Record& record : scan.records) {
    segment->extents_[record.offset] = record.offset + record_bytes(record.object);
  }
  if (scan.records.empty() && unreadable == 0) return segment;
  // What could not be read this time may be readable the next, so it counts as in use.
  if (unreadable > 0) segment->extents_[size] = size;
  segment->map(file, size);
  segment->end_ = page_above(size);
  if (scan.damaged > 0) return segment;

  // A crash leaves room that was allocated and never filled.
  std::uint64_t gap = 0;
  for (const auto& [begin, end] : segment->extents_) segment->punch(std::exchange(gap, end), begin);
  segment->punch(gap, segment->end_);
  return segment;
}

Segment::~Segment() {
  if (!map_.empty()) ::munmap(map_.data(), map_.size());
  if (extents_.empty()) ::unlink(folder_->path_of(id_).c_str());
}

std::optional<std::uint64_t> Segment::append(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (growing_.get() < 0) return std::nullopt;
  if (bytes > map_.size() - end_) {
    growing_ = {};
    punch(end_, allocated_);
    return std::nullopt;
  }
  if (end_ + bytes > allocated_) allocate_up_to(end_ + bytes);
  extents_[end_] = end_ + bytes;
  return std::exchange(end_, end_ + bytes);
}

void Segment::release(std::uint64_t offset) {
  std::unique_lock lock(mutex_);
  const auto next = extents_.erase(extents_.find(offset));
  if (extents_.empty() && growing_.get() < 0) return;  // the whole file is about to go
  const std::uint64_t begin = next == extents_.begin() ? 0 : std::prev(next)->second;
  const std::uint64_t end = next == extents_.end() ? end_ : next->first;
  // Gaps are never reused, so the hole can be punched without the lock.
  lock.unlock();
  punch(begin, end);
}

bool Segment::page_in(std::uint64_t offset, std::uint64_t size) const {
  const std::uint64_t begin = page_below(offset);
  // Linux before 5.14 does not know this advice.
  return ::madvise(map_.data() + begin, offset + size - begin, MADV_POPULATE_READ) == 0 ||
         errno == EINVAL || errno == ENOMEM;
}

void Segment::sync() const {
  if (::msync(map_.data(), map_.size(), MS_SYNC) != 0) {
    throw_disk_error(errno, "sync", folder_->path_of(id_));
  }
}

void Segment::map(const File& file, std::uint64_t size) {
  void* const address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) throw_disk_error(errno, "map", folder_->path_of(id_));
  map_ = {static_cast<std::byte*>(address), size};
}

void Segment::allocate_up_to(std::uint64_t end) {
  const auto from = static_cast<off_t>(allocated_);
  int error = 0;
  for (const std::uint64_t target : {std::max(end, allocated_ + kGrowthBytes), end}) {
    const std::uint64_t wanted = page_above(std::min<std::uint64_t>(target, map_.size()));
    error = ::posix_fallocate(growing_.get(), from, static_cast<off_t>(wanted) - from);
    if (error == 0) {
      allocated_ = wanted;
      return;
    }
    // A failed call may keep the blocks that it did get.
    if (::ftruncate(growing_.get(), from) != 0) break;
  }
  throw_disk_error(error, "extend", folder_->path_of(id_));
}

// A file system without holes gets its space back when the whole file goes.
void Segment::punch(std::uint64_t begin, std::uint64_t end) const {
  begin = page_above(begin);
  end = page_below(end);
  if (begin < end) ::madvise(map_.data() + begin, end - begin, MADV_REMOVE);
}

}  // namespace sluice::parking
