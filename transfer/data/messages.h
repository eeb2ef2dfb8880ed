#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "transfer/data/objects.h"
#include "transfer/net/channel.h"

// The messages of data connections. wire.capnp explains each one.
namespace sluice::transfer {

using BatchId = std::uint64_t;

inline constexpr std::size_t kMaxBatchObjects = 2048;
inline constexpr std::size_t kMaxOpenBatches = 16;
inline constexpr std::uint32_t kMinChunkBytes = 256U << 10U;
inline constexpr std::uint32_t kMaxChunkBytes = 4U << 20U;
inline constexpr std::uint64_t kMaxProbeBytes = 32U << 20U;
// A fetch of at most this size does not count as a reader. Reporting it would cost more than the
// fetch, and a reader that is cut off finds the object at its new holder.
inline constexpr std::uint64_t kSmallFetchBytes = 64U << 10U;

struct Ping {};

struct Offer {
  BatchId batch = 0;
  // Empty for a probe.
  std::optional<Origin> origin;
  std::uint32_t chunk_bytes = 0;
  std::vector<ObjectInfo> objects;
  bool is_eager = false;
};

struct OfferReply {
  enum class Answer : std::uint16_t { send, no_room, have };
  BatchId batch = 0;
  std::vector<Answer> answers;
};

struct Chunk {
  BatchId batch = 0;
  std::uint64_t index = 0;
  std::uint32_t bytes = 0;
  std::uint64_t checksum = 0;
  bool compressed = false;
};

struct Ack {
  enum class Status : std::uint16_t { stored, corrupt, unwanted };
  BatchId batch = 0;
  std::uint64_t index = 0;
  Status status = Status::stored;
};

struct Close {
  BatchId batch = 0;
};

struct Resume {
  BatchId batch = 0;
};

struct Fetch {
  ObjectRef object;
};

struct Found {
  std::optional<ObjectInfo> object;
  Absence absence;
};

struct Fetched {};

struct FetchMany {
  std::vector<ObjectRef> objects;
};

struct FoundMany {
  std::vector<std::optional<std::uint32_t>> sizes;
};

using Message = std::variant<Ping, Offer, OfferReply, Chunk, Ack, Close, Resume, Fetch, Found,
                             Fetched, FetchMany, FoundMany>;

// A receiver tells the batches of all its senders apart by id alone, so each counts up from this.
[[nodiscard]] BatchId random_batch_id();

[[nodiscard]] Frame encode(const Message& message);

// Throws Errc::protocol if the message is malformed or passes a limit.
[[nodiscard]] Message decode(std::span<const std::uint64_t> frame);

[[noreturn]] void throw_unexpected_message();

// Throws Errc::protocol unless the frame holds that kind of message.
template <typename Kind>
[[nodiscard]] Kind decode_as(std::span<const std::uint64_t> frame) {
  Message message = decode(frame);
  if (!std::holds_alternative<Kind>(message)) throw_unexpected_message();
  return std::get<Kind>(std::move(message));
}

}  // namespace sluice::transfer
