#include "worker/store/memory/jemalloc/prefaulted_pages.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "worker/store/memory/huge_page_allocator.h"

namespace sluice::worker {
namespace {

constexpr std::chrono::milliseconds kReleaseEvery{250};
// MREMAP_DONTUNMAP, which the headers of older systems lack.
constexpr int kKeepSourceMapped = 4;

}  // namespace

// Each page's address is used once until none is ready, so the mapping is larger than the machine's
// memory. If the system refuses that much address space, nothing is prefaulted.
PrefaultedPages::PrefaultedPages() {
  const std::size_t capacity = round_up(
      4 * static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)), kHugePage);
  std::size_t size = capacity + kHugePage;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return;
  mapping_ = {static_cast<std::byte*>(start), size};
  madvise(start, size, MADV_HUGEPAGE);
  pages_ = {static_cast<std::byte*>(std::align(kHugePage, capacity, start, size)), capacity};
  thread_.emplace(kReleaseEvery, std::bind_front(&PrefaultedPages::adjust, this));
}

PrefaultedPages::~PrefaultedPages() {
  thread_.reset();
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
}

void PrefaultedPages::expect(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  is_falling_ |= bytes < expected_;
  expected_ = bytes;
  if (thread_ && expected_ >= end_ - begin_ + kHugePage) thread_->wake();
}

bool PrefaultedPages::move_to(std::span<std::byte> pages) {
  const std::scoped_lock lock(mutex_);
  const std::span<std::byte> ready = take(pages.size());
  if (ready.empty()) return false;
  if (mremap(ready.data(), ready.size(), ready.size(),
             MREMAP_MAYMOVE | MREMAP_FIXED | kKeepSourceMapped, pages.data()) == MAP_FAILED) {
    // The kernel may have unmapped the destination before it failed.
    replace_pages(pages.first(ready.size()));
    madvise(ready.data(), ready.size(), MADV_DONTNEED);
  }
  return true;
}

void PrefaultedPages::discard(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const std::span<std::byte> ready = take(bytes);
  if (!ready.empty()) madvise(ready.data(), ready.size(), MADV_DONTNEED);
}

std::span<std::byte> PrefaultedPages::take(std::size_t bytes) {
  is_falling_ |= expected_ > 0;
  expected_ -= std::min(expected_, bytes);
  const std::span<std::byte> ready = pages_.subspan(begin_, std::min(bytes, end_ - begin_));
  begin_ += ready.size();
  return ready;
}

// It faults one page at a time, because the process's mappings cannot change meanwhile.
Duration PrefaultedPages::adjust(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (begin_ == end_) begin_ = end_ = 0;
  while (!stop.stop_requested() && end_ < pages_.size() && end_ - begin_ + kHugePage <= expected_) {
    std::byte* const next = &pages_[end_];
    lock.unlock();
    if (madvise(next, kHugePage, MADV_POPULATE_WRITE) != 0) {
      madvise(next, kHugePage, MADV_DONTNEED);
      return kReleaseEvery;
    }
    lock.lock();
    end_ += kHugePage;
  }
  // Hints are rough while a drain runs, so a surplus is kept until the expectation is steady.
  if (std::exchange(is_falling_, false)) return kReleaseEvery;
  const std::size_t kept = round_up(std::min(expected_, end_ - begin_), kHugePage);
  const std::span<std::byte> surplus = pages_.subspan(begin_ + kept, end_ - begin_ - kept);
  end_ -= surplus.size();
  lock.unlock();
  if (!surplus.empty()) madvise(surplus.data(), surplus.size(), MADV_DONTNEED);
  return kReleaseEvery;
}

void replace_pages(std::span<std::byte> pages) {
  SLUICE_CHECK(mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED);
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
}

}  // namespace sluice::worker
