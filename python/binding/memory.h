#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "python/binding/binding.h"
#include "sluice/allocator.h"

// A worker's own memory, as Python sees it.
namespace sluice::python {

// Each returns a memoryview. `owner` lives as long as it does, or anything that is made from it.
[[nodiscard]] nb::object read_only_view(std::span<const std::byte> bytes,
                                        std::shared_ptr<const void> owner);
[[nodiscard]] nb::object writable_view(std::span<std::byte> bytes,
                                       std::shared_ptr<const void> owner);

// The C++ heap, with a count of references before each block. Task::write lends memory only for
// the length of a call, and Python cannot take a view back.
class CountingAllocator final : public Allocator {
 public:
  std::byte* allocate(std::size_t size) noexcept override;
  void deallocate(std::byte* bytes, std::size_t size) noexcept override;

  // Keeps a whole block of this class valid, even after it has been deallocated.
  [[nodiscard]] static std::shared_ptr<const void> retain(std::span<std::byte> block);
};

}  // namespace sluice::python
