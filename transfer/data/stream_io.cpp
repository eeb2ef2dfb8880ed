#include "transfer/data/stream_io.h"

namespace sluice::transfer {

Async<> write_message(Connection& connection, Message message) {
  const Frame frame = encode(message);
  co_await connection.write_frames(std::span(&frame, 1));
}

Async<> write_chunk(Connection& connection, BatchId batch, std::uint64_t index, Buffers payload) {
  // Hashing brings the bytes into cache, where the kernel's copy or TLS then finds them.
  Chunk chunk{.batch = batch, .index = index, .checksum = checksum(payload)};
  for (const iovec& part : payload) chunk.bytes += static_cast<std::uint32_t>(part.iov_len);
  const Frame header = encode(chunk);
  co_await connection.write_frames(std::span(&header, 1), payload);
}

Async<bool> read_payload(Connection& connection, Chunk chunk, Buffers destination) {
  co_await connection.read(destination);
  co_return checksum(destination) == chunk.checksum;
}

}  // namespace sluice::transfer
