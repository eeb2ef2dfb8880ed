#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/check.h"
#include "transfer/data/objects.h"
#include "transfer/net/buffers.h"

namespace sluice::transfer {

// Large enough to make its header cheap, and small enough to be hashed and copied in cache.
inline constexpr std::uint32_t kChunkBytes = 1U << 20U;

[[nodiscard]] constexpr std::uint64_t count_chunks(std::uint64_t bytes, std::uint32_t chunk_bytes) {
  return (bytes + chunk_bytes - 1) / chunk_bytes;
}

// Pieces of memory, seen as one run of bytes. Cutting it into chunks both batches small objects
// and stripes large ones.
class Extents {
 public:
  void append(iovec piece) {
    pieces_.push_back(piece);
    ends_.push_back(size() + piece.iov_len);
  }

  void append(const Payload& payload) {
    const std::uint64_t before = size();
    for (const auto part : payload.parts) append(to_buffer(part));
    SLUICE_CHECK(size() - before == payload.info.size);
  }

  [[nodiscard]] std::uint64_t size() const { return ends_.empty() ? 0 : ends_.back(); }

  // The number of the piece that holds this byte.
  [[nodiscard]] std::size_t piece_at(std::uint64_t offset) const {
    return std::ranges::upper_bound(ends_, offset) - ends_.begin();
  }

  // One buffer for each piece from `piece_at(offset)` on. It stops short at the end.
  [[nodiscard]] Buffers slice(std::uint64_t offset, std::uint64_t bytes) const {
    const std::uint64_t end = std::min(offset + bytes, size());
    Buffers buffers;
    for (std::size_t i = piece_at(offset); offset < end; ++i) {
      const std::uint64_t skipped = pieces_[i].iov_len - (ends_[i] - offset);
      const std::uint64_t taken = std::min(ends_[i], end) - offset;
      buffers.push_back({static_cast<std::byte*>(pieces_[i].iov_base) + skipped, taken});
      offset += taken;
    }
    return buffers;
  }

 private:
  Buffers pieces_;
  std::vector<std::uint64_t> ends_;
};

}  // namespace sluice::transfer
