#pragma once

#include <cstddef>
#include <span>

#include "sluice/allocator.h"

namespace sluice::worker {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20U;

// An allocator whose blocks of kHugePage or more share no huge page, and take at most a sixteenth
// more memory than their size. A store packs objects into such blocks.
class HugePageAllocator : public Allocator {
 public:
  // Gives back the end of a block, of which only the first `used` bytes will ever be used.
  virtual void trim(std::span<std::byte> block, std::size_t used) noexcept = 0;
};

[[nodiscard]] constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace sluice::worker
