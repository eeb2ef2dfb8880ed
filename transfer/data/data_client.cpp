#include "transfer/data/data_client.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "base/check.h"
#include "base/format.h"
#include "transfer/data/extents.h"
#include "transfer/data/stream_io.h"
#include "transfer/net/blocking_io.h"

namespace sluice::transfer {
namespace {

// The peer closes a silent connection, and a request must not cross that on the wire.
constexpr Duration kFetchIdleTimeout = kSilenceTimeout / 2;
constexpr std::size_t kMaxIdleConnections = 128;
// A parked object is downloaded or checked before its first byte is served.
constexpr std::chrono::hours kLongestWaitForObject{1};
constexpr int kAttemptsIfCorrupt = 3;

Async<> read_chunks(Connection& connection, std::span<std::byte> left, const OnChunk& on_chunk) {
  for (std::uint64_t index = 0; !left.empty(); ++index) {
    const Frame header = co_await connection.read_frame();
    const auto chunk = decode_as<Chunk>(header);
    if (chunk.index != index || chunk.compressed || chunk.bytes > left.size())
      throw_unexpected_message();
    const bool intact =
        co_await read_payload(connection, chunk, Buffers(1, to_buffer(left.first(chunk.bytes))));
    if (!intact) throw Error(Errc::corrupt, "a chunk came with the wrong checksum");
    left = left.subspan(chunk.bytes);
    if (on_chunk) on_chunk(chunk.bytes);
  }
}

// The peer waits a while for an object that is coming, before each answer.
Async<Found> ask_for(Connection& connection, const ObjectRef& object) {
  const Fetch message{object};
  const auto give_up_at = Clock::now() + kLongestWaitForObject;
  for (;;) {
    co_await write_message(connection, message);
    const Frame answer = co_await connection.read_frame();
    auto found = decode_as<Found>(answer);
    if (!found.absence.is_coming || Clock::now() > give_up_at) co_return found;
  }
}

Async<> fetch_object(Connection& connection, const ObjectRef& wanted,
                     const DataClient::Allocate& allocate, const OnChunk& on_chunk) {
  const Found found = co_await ask_for(connection, wanted);
  const std::optional<ObjectInfo>& object = found.object;
  if (!found.absence.why.empty()) throw Error(Errc::io, printable(found.absence.why));
  if (!object) throw Error(Errc::not_found, "that version is not there");
  if (object->key != wanted.key || object->version != wanted.version) throw_unexpected_message();

  const std::span<std::byte> bytes = allocate(object->size);
  SLUICE_CHECK(bytes.size() == object->size);
  co_await read_chunks(connection, bytes, on_chunk);
  if (object->size <= kSmallFetchBytes && connection.version() >= kVersionWithPages) co_return;
  try {
    co_await write_message(connection, Fetched());
  } catch (const Error& error) {
    connection.close(error);  // the object is here all the same
  }
}

Async<> fetch_objects(Connection& connection, std::vector<ObjectRef> objects,
                      std::vector<std::byte>& buffer, DataClient::Contents& contents) {
  if (connection.version() < kVersionWithPages) co_return;
  FetchMany request{std::move(objects)};
  co_await write_message(connection, std::move(request));
  const Frame answer = co_await connection.read_frame();
  const auto found = decode_as<FoundMany>(answer);
  if (found.sizes.size() != contents.size()) throw_unexpected_message();

  std::size_t total = 0;
  for (const auto& size : found.sizes) total += size.value_or(0);
  if (buffer.size() < total) buffer.resize(total);
  std::span<std::byte> left = std::span(buffer).first(total);
  const OnChunk unobserved;
  co_await read_chunks(connection, left, unobserved);
  for (std::size_t i = 0; i < contents.size(); ++i) {
    if (!found.sizes[i]) continue;
    contents[i] = left.first(*found.sizes[i]);
    left = left.subspan(*found.sizes[i]);
  }
}

// Small chunks let the worker report the first objects while the others are on their way.
Async<> write_eagerly(Connection& connection, Offer offer, const Extents& extents,
                      bool& is_stored) {
  if (connection.version() < kVersionWithPages) co_return;
  const BatchId batch = offer.batch;
  const std::uint64_t chunks = count_chunks(extents.size(), kMinChunkBytes);
  co_await write_message(connection, std::move(offer));
  for (std::uint64_t i = 0; i < chunks; ++i) {
    co_await write_chunk(connection, batch, i, extents.slice(i * kMinChunkBytes, kMinChunkBytes));
  }
  co_await write_message(connection, Close{batch});

  const Frame reply = co_await connection.read_frame();
  is_stored =
      std::ranges::count(decode_as<OfferReply>(reply).answers, OfferReply::Answer::no_room) == 0;
  for (std::uint64_t i = 0; i < chunks; ++i) {
    const Frame ack = co_await connection.read_frame();
    is_stored &= decode_as<Ack>(ack).status == Ack::Status::stored;
  }
}

}  // namespace

class DataClient::Impl {
 public:
  explicit Impl(const Security& security) : io_(Service::data, security) {}

  // Runs one exchange. A connection on which one has failed is not used again.
  void run(const Endpoint& peer, const Deadline& deadline,
           const std::function<Async<>(Connection&)>& exchange) {
    auto idle = idle_.extract({peer.host, peer.port});
    const bool is_usable =
        idle && !idle.mapped().is_stale() && idle.mapped().connection->looks_alive();
    auto connection = is_usable ? idle.mapped().connection : io_.dial(peer, deadline);
    connection->close_if_stalled(kStallTimeout);
    io_.run(*connection, exchange(*connection), deadline);
    connection->keep_open();

    if (!is_usable) std::erase_if(idle_, [](const auto& entry) { return entry.second.is_stale(); });
    if (idle_.size() == kMaxIdleConnections) return;
    idle_[{peer.host, peer.port}] = {std::move(connection), Clock::now()};
  }

  std::vector<std::byte> buffer;
  BatchId next_batch = random_batch_id();

 private:
  struct Idle {
    std::shared_ptr<Connection> connection;
    TimePoint since;

    [[nodiscard]] bool is_stale() const { return Clock::now() - since > kFetchIdleTimeout; }
  };

  BlockingIo io_;
  std::map<std::pair<std::string, std::uint16_t>, Idle> idle_;
};

DataClient::DataClient(const Security& security) : impl_(std::make_unique<Impl>(security)) {}

DataClient::~DataClient() = default;

void DataClient::fetch(const Endpoint& peer, const ObjectRef& object, const Allocate& allocate,
                       const Deadline& deadline, const OnChunk& on_chunk) {
  for (int attempt = 1;; ++attempt) {
    try {
      return impl_->run(peer, deadline, [&](Connection& connection) {
        return fetch_object(connection, object, allocate, on_chunk);
      });
    } catch (const Error& error) {
      if (error.code() == Errc::corrupt && attempt < kAttemptsIfCorrupt) continue;
      throw Error(error.code(), fmt::format("cannot read '{}' from {}: {}", printable(object.key),
                                            format_endpoint(peer), error.what()));
    }
  }
}

DataClient::Contents DataClient::fetch_many(const Endpoint& peer, std::vector<ObjectRef> objects,
                                            const Deadline& deadline) {
  Contents contents(objects.size());
  impl_->run(peer, deadline, [&](Connection& connection) {
    return fetch_objects(connection, std::move(objects), impl_->buffer, contents);
  });
  return contents;
}

bool DataClient::try_write(const Endpoint& peer, std::vector<ObjectInfo> objects,
                           std::span<const std::span<const std::byte>> contents,
                           const Deadline& deadline) {
  Extents extents;
  for (const auto bytes : contents) extents.append(to_buffer(bytes));
  const Origin origin{Origin::Kind::write, objects.front().version};
  Offer offer{impl_->next_batch++, origin, kMinChunkBytes, std::move(objects), true};
  bool is_stored = false;
  impl_->run(peer, deadline, [&](Connection& connection) {
    return write_eagerly(connection, std::move(offer), extents, is_stored);
  });
  return is_stored;
}

}  // namespace sluice::transfer
