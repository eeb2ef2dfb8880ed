#include "transfer/data/fetcher.h"

#include "base/format.h"
#include "transfer/data/extents.h"
#include "transfer/data/stream_io.h"

namespace sluice::transfer {
namespace {

constexpr std::size_t kMaxConnectionsPerPeer = 4;
constexpr Duration kFetchIdleTimeout = kSilenceTimeout / 4;
// A parked object is downloaded or checked before its first byte is served.
constexpr std::chrono::hours kLongestWaitForObject{1};
constexpr int kAttemptsIfCorrupt = 3;

}  // namespace

// Works through one peer's queue on one connection, and ends when it has been idle for a while.
class Fetcher::FetchConnection : public std::enable_shared_from_this<FetchConnection> {
 public:
  FetchConnection(Fetcher& fetcher, Endpoint peer, std::size_t thread_index)
      : fetcher_(fetcher),
        peer_(std::move(peer)),
        name_(format_endpoint(peer_)),
        thread_index_(thread_index),
        wake_(fetcher.threads_.at(thread_index)) {}

  Async<> run() {
    bool woken = true;
    for (;;) {
      std::optional<Request> request = next_request(woken);
      if (request) {
        std::optional<Error> error = co_await serve(*request);
        request->done(std::move(error));
        woken = true;
      } else if (woken) {
        woken = co_await wake_.wait(kFetchIdleTimeout);
      } else {
        co_return;
      }
    }
  }

 private:
  // If the queue is empty, this connection registers as idle when `stay` is set, and otherwise
  // leaves the peer's pool.
  std::optional<Request> next_request(bool stay) {
    const std::scoped_lock lock(fetcher_.mutex_);
    Peer& peer = fetcher_.peers_.at(name_);
    peer.idle.erase(this);
    std::optional<Request> request;
    if (!peer.queue.empty()) {
      request = std::move(peer.queue.front());
      peer.queue.pop_front();
    } else if (stay) {
      peer.idle[this] = {thread_index_, [weak = weak_from_this()] {
                           if (const auto self = weak.lock()) self->wake_.notify();
                         }};
    } else if (--peer.connections == 0) {
      fetcher_.peers_.erase(name_);
    }
    return request;
  }

  Async<std::optional<Error>> serve(const Request& request) {
    for (int attempt = 1;; ++attempt) {
      try {
        co_await fetch(request);
        co_return std::nullopt;
      } catch (const std::exception& exception) {
        const Error error = to_error(exception);
        if (error.code() != Errc::not_found) connection_.reset();
        if (error.code() == Errc::corrupt && attempt < kAttemptsIfCorrupt) continue;
        if (error.code() == Errc::unreachable && !answered_) fail_queue(error);
        co_return Error(error.code(),
                        fmt::format("cannot read '{}' from {}: {}", printable(request.object.key),
                                    name_, error.what()));
      }
    }
  }

  // Fails all queued requests at once. Otherwise each request to a dead peer would wait for its own
  // timeout.
  void fail_queue(const Error& cause) {
    const std::scoped_lock lock(fetcher_.mutex_);
    for (const Request& request : std::exchange(fetcher_.peers_.at(name_).queue, {})) {
      request.done(cause);
    }
  }

  Async<> fetch(const Request& request) {
    answered_ = false;
    if (!connection_ || !connection_->looks_alive()) {
      connection_ = co_await fetcher_.network_.dial(peer_);
    }
    connection_->close_if_stalled(kStallTimeout);
    const Found found = co_await ask(request.object);
    const std::optional<ObjectInfo>& object = found.object;
    if (!found.absence.why.empty()) throw Error(Errc::io, printable(found.absence.why));
    if (!object) throw Error(Errc::not_found, "that version is not there");
    if (object->key != request.object.key || object->version != request.object.version) {
      throw_unexpected_message();
    }

    const Origin origin{Origin::Kind::write, request.id};
    std::optional<Slot> slot = fetcher_.sink_.reserve(*object, origin);
    if (!slot) throw Error(Errc::no_room, "no room here for " + format_size(object->size));
    if (slot->complete) {
      connection_.reset();  // the quickest way to refuse the chunks
    } else {
      SLUICE_CHECK(slot->bytes.size() == object->size);
      co_await read_chunks(slot->bytes);
    }
    std::vector<Slot> slots;
    slots.push_back(std::move(*slot));
    fetcher_.sink_.commit(std::move(slots), origin);
  }

  // The peer waits a while for an object that is coming, before each answer.
  Async<Found> ask(const ObjectRef& object) {
    const Fetch message{object};
    const auto give_up_at = std::chrono::steady_clock::now() + kLongestWaitForObject;
    for (;;) {
      co_await write_message(*connection_, message);
      const Frame answer = co_await connection_->read_frame();
      answered_ = true;
      auto found = decode_as<Found>(answer);
      if (!found.absence.is_coming || std::chrono::steady_clock::now() > give_up_at)
        co_return found;
    }
  }

  Async<> read_chunks(std::span<std::byte> left) {
    for (std::uint64_t index = 0; !left.empty(); ++index) {
      const Frame header = co_await connection_->read_frame();
      const auto chunk = decode_as<Chunk>(header);
      if (chunk.index != index || chunk.compressed || chunk.bytes > left.size())
        throw_unexpected_message();
      const bool intact = co_await read_payload(*connection_, chunk,
                                                Buffers(1, to_buffer(left.first(chunk.bytes))));
      if (!intact) throw Error(Errc::corrupt, "a chunk came with the wrong checksum");
      left = left.subspan(chunk.bytes);
    }
    try {
      co_await write_message(*connection_, Fetched());
    } catch (const Error&) {
      connection_.reset();  // the object is here all the same
    }
  }

  Fetcher& fetcher_;
  Endpoint peer_;
  std::string name_;
  std::size_t thread_index_;
  Wakeup wake_;
  std::shared_ptr<Connection> connection_;
  bool answered_ = false;
};

void Fetcher::fetch(const Endpoint& peer, Request request) {
  const std::scoped_lock lock(mutex_);
  Peer& state = peers_[format_endpoint(peer)];
  state.queue.push_back(std::move(request));
  if (!state.idle.empty()) {
    auto [thread_index, wake] = std::move(state.idle.extract(state.idle.begin()).mapped());
    threads_.post(thread_index, std::move(wake));
  } else if (state.connections < kMaxConnectionsPerPeer) {
    ++state.connections;
    const std::size_t thread_index = threads_.pick();
    auto connection = std::make_shared<FetchConnection>(*this, peer, thread_index);
    Async<> task = connection->run();
    spawn(threads_.at(thread_index), std::move(task),
          [owner = std::move(connection)](const std::optional<Error>& thrown) {
            if (thrown) throw Error(*thrown);
          });
  }
}

}  // namespace sluice::transfer
