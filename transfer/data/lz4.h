#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "transfer/net/buffers.h"

// LZ4 blocks, to and from scattered memory. Neither side may be larger than a chunk.
namespace sluice::transfer {

// Returns nothing unless the block is clearly smaller than `plain`.
[[nodiscard]] std::vector<std::byte> compress(std::span<const iovec> plain);

// Decompresses the block at the start of `buffers` into `buffers`. Returns false if it is damaged,
// or does not fill them exactly.
[[nodiscard]] bool expand_in_place(std::span<const iovec> buffers, std::size_t block_bytes);

}  // namespace sluice::transfer
