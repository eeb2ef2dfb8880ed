#pragma once

#include <cstddef>
#include <memory>

namespace sluice {

// Where a worker's objects live. Each object gets one `allocate`, and never moves. Called from
// several threads at once.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // Returns `size` bytes, aligned for any type, or null if there are none. `size` is never 0.
  [[nodiscard]] virtual std::byte* allocate(std::size_t size) noexcept = 0;

  virtual void deallocate(std::byte* bytes, std::size_t size) noexcept = 0;

  // A hint that about this many more bytes will soon be allocated in a burst. It replaces the
  // previous hint. An allocator may take the page faults for them now, but must not block.
  virtual void expect(std::size_t /*bytes*/) noexcept {}
};

// The allocator of `sluice worker`. It keeps objects in jemalloc, on huge pages, and takes page
// faults ahead of a drain. Give each worker its own. It is in the CMake target Sluice::jemalloc,
// which makes jemalloc the program's heap. Throws Errc::io if jemalloc refuses.
//
// That target exists if pkg-config finds jemalloc 5, both when Sluice is built and when your
// project is. Link it into a program, and not into a library that is loaded with dlopen, such as a
// Python extension.
[[nodiscard]] std::shared_ptr<Allocator> make_jemalloc_allocator();

}  // namespace sluice
