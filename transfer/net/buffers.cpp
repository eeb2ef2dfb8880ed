#include "transfer/net/buffers.h"

#include <algorithm>
#include <memory>
#include <new>

#ifdef SLUICE_XXH_DISPATCH
// Redirects the calls below to versions that pick their vector instructions at run time.
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

namespace sluice::transfer {

void consume(std::span<iovec>& buffers, std::size_t bytes) {
  while (!buffers.empty() && buffers.front().iov_len <= bytes) {
    bytes -= buffers.front().iov_len;
    buffers = buffers.subspan(1);
  }
  if (buffers.empty()) return;
  iovec& front = buffers.front();
  front = {static_cast<std::byte*>(front.iov_base) + bytes, front.iov_len - bytes};
}

std::size_t total_size(std::span<const iovec> buffers) {
  std::size_t bytes = 0;
  for (const iovec& part : buffers) bytes += part.iov_len;
  return bytes;
}

Buffers first_bytes(std::span<const iovec> buffers, std::size_t bytes) {
  Buffers first;
  for (const iovec& part : buffers) {
    if (bytes == 0) break;
    first.push_back({part.iov_base, std::min(part.iov_len, bytes)});
    bytes -= first.back().iov_len;
  }
  return first;
}

iovec gather(std::span<const iovec> buffers, std::span<std::byte> storage) {
  std::size_t filled = 0;
  for (const iovec& part : buffers) {
    const std::size_t bytes = std::min(part.iov_len, storage.size() - filled);
    std::copy_n(static_cast<const std::byte*>(part.iov_base), bytes, storage.data() + filled);
    filled += bytes;
    if (filled == storage.size()) break;
  }
  return {storage.data(), filled};
}

std::uint64_t checksum(std::span<const iovec> buffers) {
  if (buffers.size() == 1) return XXH3_64bits(buffers.front().iov_base, buffers.front().iov_len);

  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  for (const iovec& part : buffers) XXH3_64bits_update(state.get(), part.iov_base, part.iov_len);
  return XXH3_64bits_digest(state.get());
}

}  // namespace sluice::transfer
