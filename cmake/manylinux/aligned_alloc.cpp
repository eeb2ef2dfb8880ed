#include <cstdlib>

#include <malloc.h>

// conda-forge's jemalloc replaces free and memalign, but not aligned_alloc. Asio's memory would
// otherwise come from glibc and go back to jemalloc.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return ::memalign(alignment, size);
}
