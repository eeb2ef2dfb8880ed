#include "transfer/data/stream_io.h"

#include "transfer/data/lz4.h"

namespace sluice::transfer {

Async<> write_message(Connection& connection, Message message) {
  const Frame frame = encode(message);
  co_await connection.write_frames(std::span(&frame, 1));
}

Async<> write_chunk(Connection& connection, BatchId batch, std::uint64_t index, Buffers payload,
                    bool try_lz4) {
  // Hashing brings the bytes into cache, where the kernel's copy or TLS then finds them.
  Chunk chunk{.batch = batch, .index = index, .checksum = checksum(payload)};
  std::vector<std::byte> block;
  if (try_lz4) block = compress(payload);
  chunk.compressed = !block.empty();
  if (chunk.compressed) payload.assign(1, to_buffer(std::span(block)));
  chunk.bytes = static_cast<std::uint32_t>(total_size(payload));
  const Frame header = encode(chunk);
  co_await connection.write_frames(std::span(&header, 1), payload);
}

Async<> write_found(Connection& connection, Message found, Buffers first_chunk) {
  std::vector<Frame> frames;
  frames.push_back(encode(found));
  if (const auto bytes = static_cast<std::uint32_t>(total_size(first_chunk)); bytes > 0) {
    frames.push_back(encode(Chunk{.bytes = bytes, .checksum = checksum(first_chunk)}));
  }
  co_await connection.write_frames(frames, first_chunk);
}

Async<bool> read_payload(Connection& connection, Chunk chunk, Buffers destination) {
  co_await connection.read(first_bytes(destination, chunk.bytes));
  if (chunk.compressed && !expand_in_place(destination, chunk.bytes)) co_return false;
  co_return checksum(destination) == chunk.checksum;
}

}  // namespace sluice::transfer
