#pragma once

#include <cstddef>
#include <new>

#include "sluice/allocator.h"

namespace sluice::worker {

class HeapAllocator final : public Allocator {
 public:
  std::byte* allocate(std::size_t size) noexcept override {
    return static_cast<std::byte*>(::operator new(size, std::nothrow));
  }

  void deallocate(std::byte* bytes, std::size_t /*size*/) noexcept override {
    ::operator delete(bytes);
  }
};

}  // namespace sluice::worker
