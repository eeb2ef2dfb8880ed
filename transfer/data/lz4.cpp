#include "transfer/data/lz4.h"

#include <cstring>

#include <lz4.h>

namespace sluice::transfer {
namespace {

// No call here waits, so all of a thread's connections can share its buffers.
struct Workspace {
  std::vector<char> plain;
  std::vector<char> block;
};

Workspace& workspace() {
  thread_local Workspace mine;
  return mine;
}

char* at_least(std::vector<char>& buffer, std::size_t bytes) {
  if (buffer.size() < bytes) buffer.resize(bytes);
  return buffer.data();
}

const char* gather(std::span<const iovec> parts, std::vector<char>& buffer) {
  char* next = at_least(buffer, total_size(parts));
  for (const iovec& part : parts) {
    if (part.iov_len > 0) std::memcpy(next, part.iov_base, part.iov_len);
    next += part.iov_len;
  }
  return buffer.data();
}

}  // namespace

std::vector<std::byte> compress(std::span<const iovec> plain) {
  const std::size_t size = total_size(plain);
  const std::size_t most = size - (size / 8) - 1;
  if (size <= 1) return {};
  const char* const source = plain.size() == 1 ? static_cast<const char*>(plain.front().iov_base)
                                               : gather(plain, workspace().plain);
  // With room for the worst case, LZ4 takes its faster loop.
  const int bound = LZ4_compressBound(static_cast<int>(size));
  char* const block = at_least(workspace().block, bound);
  const auto bytes =
      static_cast<std::size_t>(LZ4_compress_default(source, block, static_cast<int>(size), bound));
  if (bytes > most) return {};
  const auto result = std::as_bytes(std::span(block, bytes));
  return {result.begin(), result.end()};
}

bool expand_in_place(std::span<const iovec> buffers, std::size_t block_bytes) {
  const char* const block = gather(first_bytes(buffers, block_bytes), workspace().block);
  const int size = static_cast<int>(total_size(buffers));
  const bool scattered = buffers.size() != 1;
  char* next =
      scattered ? at_least(workspace().plain, size) : static_cast<char*>(buffers.front().iov_base);
  if (LZ4_decompress_safe(block, next, static_cast<int>(block_bytes), size) != size) return false;
  if (!scattered) return true;
  for (const iovec& part : buffers) {
    std::memcpy(part.iov_base, next, part.iov_len);
    next += part.iov_len;
  }
  return true;
}

}  // namespace sluice::transfer
