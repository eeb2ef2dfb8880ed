#include "sluice/allocator.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <string>
#include <system_error>

#include <fmt/core.h>
#include <jemalloc/jemalloc.h>
#include <sys/mman.h>
#include <sys/types.h>
#include <unistd.h>

#include "sluice/error.h"
#include "worker/store/memory/huge_page_allocator.h"
#include "worker/store/memory/jemalloc/heap.h"
#include "worker/store/memory/jemalloc/prefaulted_pages.h"

namespace sluice {
namespace worker {
namespace {

// Each takes up to three of the 65,530 mappings that Linux allows a process by default.
constexpr std::size_t kMostSplitBlocks = 8192;

void check(int result, const std::string& name) {
  if (result == 0) return;
  throw Error(Errc::io, fmt::format("jemalloc refused {}: {}", name,
                                    std::generic_category().message(result)));
}

template <typename Value>
Value get(const std::string& name) {
  Value value{};
  std::size_t size = sizeof(Value);
  check(mallctl(name.c_str(), static_cast<void*>(&value), &size, nullptr, 0), name);
  return value;
}

template <typename Value>
void set(const std::string& name, Value value) {
  check(mallctl(name.c_str(), nullptr, nullptr, static_cast<void*>(&value), sizeof(Value)), name);
}

// jemalloc's own hooks, except that new address space asks for huge pages. Page faults are most of
// the cost of receiving into fresh memory.
struct HugePageHooks : extent_hooks_t {
  explicit HugePageHooks(extent_hooks_t* defaults) : extent_hooks_t(*defaults), base(defaults) {
    alloc = [](extent_hooks_t* self, void* wanted, std::size_t size, std::size_t alignment,
               bool* zero, bool* committed, unsigned arena) {
      extent_hooks_t* inner = static_cast<HugePageHooks*>(self)->base;
      void* extent = inner->alloc(inner, wanted, size, alignment, zero, committed, arena);
      // Only advice: without huge pages the memory works all the same.
      if (extent != nullptr) madvise(extent, size, MADV_HUGEPAGE);
      return extent;
    };
  }

  extent_hooks_t* base;
};

// Blocks of a huge page or more come from an arena of their own, and smaller ones from jemalloc's
// heap. Each block in the arena starts on a huge page and is purged as it is freed, so the pages by
// which its size class exceeds it are never touched, and take no memory.
class JemallocAllocator final : public HugePageAllocator {
 public:
  JemallocAllocator()
      : index_(get<unsigned>("arenas.create")),
        hooks_(get<extent_hooks_t*>(setting("extent_hooks"))),
        flags_(MALLOCX_ARENA(index_) | MALLOCX_TCACHE_NONE | MALLOCX_ALIGN(kHugePage)) {
    set(setting("dirty_decay_ms"), ssize_t{0});
    set(setting("muzzy_decay_ms"), ssize_t{0});
    set<extent_hooks_t*>(setting("extent_hooks"), &hooks_);
  }

  JemallocAllocator(const JemallocAllocator&) = delete;
  JemallocAllocator& operator=(const JemallocAllocator&) = delete;

  ~JemallocAllocator() override {
    mallctl(setting("destroy").c_str(), nullptr, nullptr, nullptr, 0);
  }

  std::byte* allocate(std::size_t size) noexcept override {
    if (size < kHugePage) return static_cast<std::byte*>(mallocx(size, 0));
    const std::size_t whole = round_up(size, kHugePage);
    auto* const data = whole < size ? nullptr : static_cast<std::byte*>(mallocx(whole, flags_));
    if (data == nullptr) return nullptr;
    const std::scoped_lock lock(mutex_);
    if (split_.size() >= kMostSplitBlocks) {
      prefaulted_.discard(whole);
    } else if (prefaulted_.move_to({data, whole})) {
      split_.insert(data);
    }
    give_back({data, whole}, size);
    return data;
  }

  void deallocate(std::byte* bytes, std::size_t size) noexcept override {
    if (size < kHugePage) return sdallocx(bytes, size, 0);
    const std::size_t whole = round_up(size, kHugePage);
    std::unique_lock lock(mutex_);
    const bool is_split = split_.erase(bytes) > 0;
    lock.unlock();
    if (is_split) replace_pages({bytes, whole});
    sdallocx(bytes, whole, flags_);
  }

  void expect(std::size_t bytes) noexcept override { prefaulted_.expect(bytes); }

  void trim(std::span<std::byte> block, std::size_t used) noexcept override {
    const std::scoped_lock lock(mutex_);
    give_back(block, used);
  }

 private:
  [[nodiscard]] std::string setting(const char* name) const {
    return fmt::format("arena.{}.{}", index_, name);
  }

  // A last huge page that would waste too much becomes small pages. Without that advice the kernel
  // would in time join them again.
  void give_back(std::span<std::byte> block, std::size_t used) {
    std::size_t kept = round_up(used, kHugePage);
    if (kept - used > used / 16 && split_.size() < kMostSplitBlocks) {
      split_.insert(block.data());
      madvise(&block[kept - kHugePage], kHugePage, MADV_NOHUGEPAGE);
      kept = round_up(used, static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
    }
    if (kept < block.size()) madvise(&block[kept], block.size() - kept, MADV_DONTNEED);
  }

  unsigned index_;
  HugePageHooks hooks_;
  int flags_;
  PrefaultedPages prefaulted_;

  std::mutex mutex_;
  // The blocks that remapping or advice has split off from the arena's mapping.
  std::set<const std::byte*> split_;
};

}  // namespace

void purge_heap_promptly() {
  constexpr ssize_t kDecayMilliseconds = 1000;
  // The first arena exists already, and later ones take the default.
  set("arena.0.dirty_decay_ms", kDecayMilliseconds);
  set("arenas.dirty_decay_ms", kDecayMilliseconds);
  set("background_thread", true);
}

}  // namespace worker

std::shared_ptr<Allocator> make_jemalloc_allocator() {
  return std::make_shared<worker::JemallocAllocator>();
}

}  // namespace sluice
