#include "transfer/data/stream_io.h"

#include "transfer/data/lz4.h"
#include "transfer/net/hello.h"

namespace sluice::transfer {
namespace {

// TLS checks every byte on the wire, but not what LZ4 makes of them.
bool has_checksum(const Connection& connection, const Chunk& chunk) {
  return chunk.compressed || !connection.is_encrypted() ||
         connection.version() < kVersionWithoutTlsChecksums;
}

}  // namespace

Async<> write_message(Connection& connection, Message message) {
  const Frame frame = encode(message);
  co_await connection.write_frames(std::span(&frame, 1));
}

Async<> write_chunk(Connection& connection, BatchId batch, std::uint64_t index, Buffers payload,
                    bool try_lz4) {
  std::vector<std::byte> block;
  if (try_lz4) block = compress(payload);
  Chunk chunk{.batch = batch, .index = index, .compressed = !block.empty()};
  // Hashing brings the bytes into cache, where the kernel's copy then finds them.
  if (has_checksum(connection, chunk)) chunk.checksum = checksum(payload);
  if (chunk.compressed) payload.assign(1, to_buffer(std::span(block)));
  chunk.bytes = static_cast<std::uint32_t>(total_size(payload));
  const Frame header = encode(chunk);
  co_await connection.write_frames(std::span(&header, 1), payload);
}

Async<> write_found(Connection& connection, Message found, Buffers first_chunk) {
  std::vector<Frame> frames;
  frames.push_back(encode(found));
  if (Chunk chunk{.bytes = static_cast<std::uint32_t>(total_size(first_chunk))}; chunk.bytes > 0) {
    if (has_checksum(connection, chunk)) chunk.checksum = checksum(first_chunk);
    frames.push_back(encode(chunk));
  }
  co_await connection.write_frames(frames, first_chunk);
}

Async<bool> read_payload(Connection& connection, Chunk chunk, Buffers destination) {
  co_await connection.read(first_bytes(destination, chunk.bytes));
  if (chunk.compressed && !expand_in_place(destination, chunk.bytes)) co_return false;
  co_return !has_checksum(connection, chunk) || checksum(destination) == chunk.checksum;
}

}  // namespace sluice::transfer
