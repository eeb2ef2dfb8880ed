#include "worker/store/memory/arena/arena.h"

#include <string>
#include <system_error>

#include <fmt/core.h>
#include <jemalloc/jemalloc.h>
#include <sys/mman.h>
#include <sys/types.h>
#include <unistd.h>

#include "sluice/error.h"
#include "worker/store/memory/arena/region.h"

namespace sluice::worker {
namespace {

constexpr ssize_t kDecayMilliseconds = 1000;
// Below this, jemalloc's size classes waste less than an object's record takes.
constexpr std::size_t kSmallestInRegion = 2048;

// The region's address space is several times the machine's memory, so that fragmentation does not
// exhaust it.
std::size_t region_capacity() {
  return 4 * static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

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
// the cost of receiving into fresh memory, and objects lie side by side, so all sizes gain.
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

class Arena final : public Allocator {
 public:
  Arena()
      : index_(get<unsigned>("arenas.create")),
        hooks_(get<extent_hooks_t*>(setting("extent_hooks"))),
        flags_(MALLOCX_ARENA(index_) | MALLOCX_TCACHE_NONE) {
    set(setting("dirty_decay_ms"), kDecayMilliseconds);
    set(setting("muzzy_decay_ms"), ssize_t{0});
    // Otherwise pages decay only during later calls, which an idle worker never makes.
    set("background_thread", true);
    set<extent_hooks_t*>(setting("extent_hooks"), &hooks_);
  }

  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  ~Arena() override { mallctl(setting("destroy").c_str(), nullptr, nullptr, nullptr, 0); }

  std::byte* allocate(std::size_t size) noexcept override {
    std::byte* const bytes = size >= kSmallestInRegion ? region_.allocate(size) : nullptr;
    return bytes != nullptr ? bytes : static_cast<std::byte*>(mallocx(size, flags_));
  }

  void deallocate(std::byte* bytes, std::size_t size) noexcept override {
    if (region_.contains(bytes)) {
      region_.deallocate(bytes, size);
    } else {
      sdallocx(bytes, size, flags_);
    }
  }

  void expect(std::size_t bytes) noexcept override { region_.expect(bytes); }

 private:
  [[nodiscard]] std::string setting(const char* name) const {
    return fmt::format("arena.{}.{}", index_, name);
  }

  unsigned index_;
  HugePageHooks hooks_;
  int flags_;
  Region region_{region_capacity()};
};

}  // namespace

std::shared_ptr<Allocator> make_arena() { return std::make_shared<Arena>(); }

}  // namespace sluice::worker
