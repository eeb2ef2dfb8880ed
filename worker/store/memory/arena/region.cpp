#include "worker/store/memory/arena/region.h"

#include <algorithm>
#include <chrono>
#include <functional>

#include <sys/mman.h>
#include <unistd.h>

namespace sluice::worker {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20U;
// The background thread prefaults or releases this much at a time.
constexpr std::size_t kStep = 2 * kHugePage;
// Kept beyond what is expected, so that a steady turnover of objects takes no page faults.
constexpr std::size_t kSlack = 4 * kStep;
// Objects tend to be freed together, and their memory is cheaper to release once the free ranges
// have merged.
constexpr std::chrono::milliseconds kReleaseDelay{250};

std::size_t round_down(std::size_t offset, std::size_t unit) { return offset / unit * unit; }

std::size_t round_up(std::size_t offset, std::size_t unit) {
  return round_down(offset + unit - 1, unit);
}

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

}  // namespace

Region::Region(std::size_t capacity) {
  capacity = round_up(capacity, kHugePage);
  void* const mapping = mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return;
  base_ = static_cast<std::byte*>(mapping);
  capacity_ = capacity;
  advise({0, capacity}, MADV_HUGEPAGE);
  free_.add({0, capacity});
  thread_ = std::thread([this] { manage_residency(); });
}

Region::~Region() {
  if (base_ == nullptr) return;
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
  munmap(base_, capacity_);
}

std::byte* Region::allocate(std::size_t size) {
  if (size > capacity_) return nullptr;
  size = round_up(size, kCacheLine);
  const std::scoped_lock lock(mutex_);
  std::optional<Range> gap = resident_.best_fit(size);
  if (!gap) gap = free_.best_fit(size);
  if (!gap) return nullptr;
  const Range taken{gap->begin, gap->begin + size};
  free_.remove(taken);
  resident_.remove(taken);
  expected_ -= std::min(expected_, size);
  if (idle_ && has_surplus()) changed_.notify_one();
  return base_ + taken.begin;
}

void Region::deallocate(std::byte* bytes, std::size_t size) {
  const auto begin = static_cast<std::size_t>(bytes - base_);
  const Range freed{begin, begin + round_up(size, kCacheLine)};
  const std::scoped_lock lock(mutex_);
  free_.add(freed);
  resident_.add(freed);
  if (idle_ && has_surplus()) changed_.notify_one();
}

bool Region::contains(const std::byte* bytes) const {
  return std::less_equal<>()(base_, bytes) && std::less<>()(bytes, base_ + capacity_);
}

void Region::expect(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  expected_ = std::min(bytes, capacity_);
  changed_.notify_one();
}

bool Region::has_surplus() const { return resident_.total() > expected_ + kSlack; }

// Memory is prefaulted in one piece at the start of the largest gap, so that objects of any size
// can use it.
std::optional<Range> Region::shortfall() const {
  const std::optional<Range> gap = free_.largest();
  if (!gap || resident_.total() >= expected_) return std::nullopt;
  const std::optional<Range> done = resident_.containing(gap->begin);
  const std::size_t begin = done ? done->end : gap->begin;
  if (begin == gap->end) return std::nullopt;
  return Range{begin, std::min(begin + kStep, gap->end)};
}

void Region::manage_residency() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (has_surplus()) {
      changed_.wait_for(lock, kReleaseDelay, [this] { return stopping_; });
      while (!stopping_ && has_surplus()) {
        release_some();
        lock.unlock();
        std::this_thread::yield();
        lock.lock();
      }
    } else if (const std::optional<Range> piece = shortfall()) {
      resident_.add(*piece);
      lock.unlock();
      // This changes no byte, so the piece may be allocated and written meanwhile.
      advise({round_down(piece->begin, page_size()), piece->end}, MADV_POPULATE_WRITE);
      lock.lock();
    } else {
      idle_ = true;
      changed_.wait(lock);
      idle_ = false;
    }
  }
}

// Small pieces are released first, because they are the least useful. The lock keeps them from
// being allocated meanwhile.
void Region::release_some() {
  Range piece = resident_.best_fit(1).value();
  if (piece.size() > kStep) piece.begin = round_up(piece.end - kStep, kHugePage);
  resident_.remove(piece);

  // A page at the edge of the piece is released only if no object uses it.
  const Range gap = free_.containing(piece.begin).value();
  const std::size_t page = page_size();
  advise({std::max(round_down(piece.begin, page), round_up(gap.begin, page)),
          std::min(round_up(piece.end, page), round_down(gap.end, page))},
         MADV_DONTNEED);
}

// Only advice: where a kernel refuses it, the memory works all the same.
void Region::advise(Range range, int advice) const {
  if (range.begin < range.end) madvise(base_ + range.begin, range.size(), advice);
}

}  // namespace sluice::worker
