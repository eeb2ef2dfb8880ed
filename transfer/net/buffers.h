#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <sys/uio.h>

namespace sluice::transfer {

// Scattered memory, in the form that the kernel takes.
using Buffers = std::vector<iovec>;

// An iovec has no const form, so this casts const away. Only reads from a socket write through the
// result.
template <typename Element, std::size_t Extent>
[[nodiscard]] iovec to_buffer(std::span<Element, Extent> memory) {
  return {const_cast<void*>(static_cast<const void*>(memory.data())), memory.size_bytes()};
}

// Drops the first `bytes`, and any empty buffers that would then lead.
void consume(std::span<iovec>& buffers, std::size_t bytes);

[[nodiscard]] std::size_t total_size(std::span<const iovec> buffers);

// The beginning of the concatenation, or all of it if it is shorter.
[[nodiscard]] Buffers first_bytes(std::span<const iovec> buffers, std::size_t bytes);

// Copies as much of the concatenation as fits into `storage`, and returns the copy.
[[nodiscard]] iovec gather(std::span<const iovec> buffers, std::span<std::byte> storage);

// XXH3 of the concatenation.
[[nodiscard]] std::uint64_t checksum(std::span<const iovec> buffers);

}  // namespace sluice::transfer
