#pragma once

#include <chrono>

#include "transfer/data/messages.h"
#include "transfer/net/connection.h"

// What both ends of a data connection do, and how long they wait for each other. Chunks go from the
// objects' memory to the socket, and from the socket into reserved memory; only TLS and LZ4 copy
// them. They are not sent with vmsplice, which costs the sender more processor time on loopback.
namespace sluice::transfer {

// How long the side that dialled waits for an answer while no byte moves.
inline constexpr Duration kStallTimeout = std::chrono::seconds{5};
// How long the side that listens keeps a silent connection, and the room that it has reserved.
inline constexpr Duration kSilenceTimeout = std::chrono::seconds{10};
inline constexpr Duration kPingInterval = std::chrono::seconds{2};
// How long a receiver keeps the unfinished batches of a drain whose connection has broken.
inline constexpr Duration kResumeTimeout = std::chrono::seconds{2};

Async<> write_message(Connection& connection, Message message);

// With `try_lz4`, the chunk is compressed if that makes it smaller.
Async<> write_chunk(Connection& connection, BatchId batch, std::uint64_t index, Buffers payload,
                    bool try_lz4 = false);

// Writes an answer to a fetch and its first chunk, unless that is empty, in one system call.
Async<> write_found(Connection& connection, Message found, Buffers first_chunk);

// Reads the payload that follows `chunk`, and returns whether it is intact.
Async<bool> read_payload(Connection& connection, Chunk chunk, Buffers destination);

}  // namespace sluice::transfer
