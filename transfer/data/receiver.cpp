#include "transfer/data/receiver.h"

#include <set>

#include "transfer/data/scratch.h"
#include "transfer/data/stream_io.h"

namespace sluice::transfer {

// One accepted connection.
class Receiver::Session {
 public:
  Session(Receiver& receiver, std::shared_ptr<Connection> connection)
      : receiver_(receiver), connection_(std::move(connection)) {}

  // Ends only by throwing.
  Async<> run() {
    connection_->close_if_stalled(kSilenceTimeout);
    for (;;) {
      const Frame frame = co_await connection_->read_frame();
      const Message message = decode(frame);
      co_await std::visit([this](const auto& kind) { return this->handle(kind); }, message);
    }
  }

  void end(const Error& cause) {
    const bool interrupted = !batches_.empty() || reading_ || cause.code() != Errc::unreachable;
    receiver_.log_(interrupted ? LogLevel::warning : LogLevel::debug,
                   "a data connection has ended: {}", cause.what());
    if (claimed_) claimed_->settle(claimed_chunk_, false);
    for (const BatchId id : batches_) receiver_.inbox_.remove(id);
    set_reading(false);
  }

 private:
  Async<> handle(const Offer& offer) {
    // A sender closes its finished batches before it offers more.
    if (batches_.size() >= kMaxOpenBatches) {
      throw Error(Errc::protocol, "bad data message: too many open batches");
    }
    Verdict verdict{.batch = offer.batch};
    std::shared_ptr<Arrival> arrival;
    if (offer.origin) {
      arrival = std::make_shared<Arrival>(offer, receiver_.sink_, verdict.answers);
    } else {
      verdict.answers.assign(offer.objects.size(), Verdict::Answer::send);
    }
    if (!receiver_.inbox_.add(offer.batch, arrival)) throw_unexpected_message();
    batches_.insert(offer.batch);
    return write_message(*connection_, std::move(verdict));
  }

  Async<> handle(const Chunk& chunk) {
    const Ack::Status status = co_await take(chunk);
    const Ack ack{chunk.batch, chunk.index, status};
    co_await write_message(*connection_, ack);
  }

  Async<> handle(const Close& close) {
    if (batches_.erase(close.batch) > 0) receiver_.inbox_.remove(close.batch);
    co_return;
  }

  Async<> handle(const Fetch& fetch) {
    // Counted before the object is looked up, so that no reader is ever unseen.
    set_reading(true);
    const std::optional<Payload> payload = receiver_.source_.open(fetch.object);
    Found found;
    Extents extents;
    if (payload) {
      found.object = payload->info;
      extents.append(*payload);
    }
    co_await write_message(*connection_, found);
    for (std::uint64_t i = 0; i < count_chunks(extents.size(), kChunkBytes); ++i) {
      co_await write_chunk(*connection_, 0, i, extents.slice(i * kChunkBytes, kChunkBytes));
    }
    if (!payload) set_reading(false);
  }

  // Until now, the last bytes might have been in this machine's socket buffer.
  Async<> handle(const Fetched& /*fetched*/) {
    set_reading(false);
    co_return;
  }

  static Async<> handle(const Ping& /*ping*/) { co_return; }

  template <typename Answer>
  static Async<> handle(const Answer& /*answer*/) {
    throw_unexpected_message();
  }

  Async<Ack::Status> take(const Chunk& chunk) {
    const std::optional<std::shared_ptr<Arrival>> open = receiver_.inbox_.find(chunk.batch);
    const std::shared_ptr<Arrival> arrival = open.value_or(nullptr);
    std::optional<Buffers> destination;
    if (arrival) destination = arrival->claim(chunk);

    if (!destination) {
      const Scratch scratch(chunk.bytes);
      std::ignore = co_await read_payload(*connection_, chunk, Buffers(1, scratch.buffer()));
      const bool wanted = open && (!arrival || arrival->has(chunk));
      co_return wanted ? Ack::Status::stored : Ack::Status::unwanted;
    }

    claimed_ = arrival;
    claimed_chunk_ = chunk;
    const bool intact = co_await read_payload(*connection_, chunk, std::move(*destination));
    claimed_.reset();
    arrival->settle(chunk, intact);
    if (!intact) receiver_.log_(LogLevel::warning, "a chunk came with the wrong checksum");
    co_return intact ? Ack::Status::stored : Ack::Status::corrupt;
  }

  void set_reading(bool reading) {
    if (std::exchange(reading_, reading) == reading) return;
    reading ? ++receiver_.readers_ : --receiver_.readers_;
    if (receiver_.on_readers_changed_) receiver_.on_readers_changed_();
  }

  Receiver& receiver_;
  std::shared_ptr<Connection> connection_;
  std::set<BatchId> batches_;  // offered here, and still open
  // The chunk being read, to be given back if the connection breaks.
  std::shared_ptr<Arrival> claimed_;
  Chunk claimed_chunk_;
  bool reading_ = false;
};

Receiver::Receiver(ObjectSource& source, ObjectSink& sink, std::function<void()> on_readers_changed,
                   Logger log)
    : source_(source),
      sink_(sink),
      on_readers_changed_(std::move(on_readers_changed)),
      log_(std::move(log)) {}

void Receiver::serve(std::shared_ptr<Connection> connection) {
  const Executor executor = connection->executor();
  const auto session = std::make_shared<Session>(*this, std::move(connection));
  spawn(executor, session->run(),
        [session](const std::optional<Error>& cause) { session->end(*cause); });
}

}  // namespace sluice::transfer
