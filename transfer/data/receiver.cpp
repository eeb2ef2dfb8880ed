#include "transfer/data/receiver.h"

#include <algorithm>
#include <set>

#include "transfer/data/stream_io.h"

namespace sluice::transfer {
namespace {

// A source may be slow to open objects, and this thread serves other connections too.
constexpr Duration kLongestOpening = std::chrono::milliseconds{100};

bool takes_every_byte(const Offer& offer, const OfferReply& reply) {
  return std::ranges::equal(offer.objects, reply.answers,
                            [](const ObjectInfo& object, auto answer) {
                              return object.size == 0 || answer == OfferReply::Answer::send;
                            });
}

}  // namespace

// One accepted connection.
class Receiver::ConnectionHandler {
 public:
  ConnectionHandler(Receiver& receiver, std::shared_ptr<Connection> connection)
      : receiver_(receiver),
        id_(++receiver.connections_accepted_),
        connection_(std::move(connection)) {}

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
    // A leaver may be released, and exit, before it has closed its last batch or ended a probe.
    const auto unfinished = [this](BatchId id) {
      const auto batch = receiver_.batch_table_.find(id);
      return batch && !batch->is_probe() && !batch->is_complete();
    };
    const bool interrupted = std::ranges::any_of(batch_ids_, unfinished) || reading_ ||
                             cause.code() != Errc::unreachable;
    receiver_.log_(interrupted ? LogLevel::warning : LogLevel::debug,
                   "a data connection has ended: {}", cause.what());
    if (current_batch_) current_batch_->end_chunk(current_chunk_, false);
    for (const BatchId id : batch_ids_) receiver_.batch_table_.abandon(id, id_);
    const Executor executor = connection_->executor();
    if (!batch_ids_.empty()) spawn(executor, expire_orphans(executor, receiver_.batch_table_, id_));
    set_reading(false);
  }

 private:
  static Async<> expire_orphans(Executor executor, BatchTable& table, BatchTable::Owner owner) {
    Wakeup never(executor);
    std::ignore = co_await never.wait(kResumeTimeout);
    table.remove_orphans(owner);
  }

  // A sender closes its finished batches before it opens more.
  void check_open_batches() const {
    if (batch_ids_.size() >= kMaxOpenBatches) {
      throw Error(Errc::protocol, "bad data message: too many open batches");
    }
  }

  Async<> handle(const Offer& offer) {
    check_open_batches();
    OfferReply reply{.batch = offer.batch};
    ObjectSink& sink = offer.origin ? receiver_.sink_ : receiver_.scratch_sink_;
    // A connected sender takes priority over an orphaned batch, whose sender may never return.
    const auto make_room = [this] { return receiver_.batch_table_.remove_orphans(); };
    const auto batch = std::make_shared<IncomingBatch>(offer, sink, make_room, reply.answers);
    if (!offer.is_eager || takes_every_byte(offer, reply)) {
      if (!receiver_.batch_table_.add(offer.batch, id_, batch)) throw_unexpected_message();
      batch_ids_.insert(offer.batch);
    }
    return write_message(*connection_, std::move(reply));
  }

  Async<> handle(const Chunk& chunk) {
    const Ack::Status status = co_await receive_chunk(chunk);
    const Ack ack{chunk.batch, chunk.index, status};
    co_await write_message(*connection_, ack);
  }

  Async<> handle(const Close& close) {
    batch_ids_.erase(close.batch);
    receiver_.batch_table_.remove(close.batch);
    co_return;
  }

  Async<> handle(const Resume& resume) {
    check_open_batches();
    const bool open = receiver_.batch_table_.adopt(resume.batch, id_);
    if (open) batch_ids_.insert(resume.batch);
    return write_message(*connection_,
                         Ack{resume.batch, 0, open ? Ack::Status::stored : Ack::Status::unwanted});
  }

  Async<> handle(const Fetch& fetch) {
    const std::optional<Payload> payload = receiver_.source_.open(fetch.object);
    Found found;
    Extents extents;
    if (payload) {
      found.object = payload->info;
      extents.append(*payload);
    } else {
      found.absence = receiver_.source_.explain(fetch.object);
    }
    set_reading(extents.size() > kSmallFetchBytes);
    co_await write_found(*connection_, found, extents.slice(0, kChunkBytes));
    for (std::uint64_t i = 1; i < count_chunks(extents.size(), kChunkBytes); ++i) {
      co_await write_chunk(*connection_, 0, i, extents.slice(i * kChunkBytes, kChunkBytes));
    }
  }

  // The reader fetches by itself each object that is left out, and so learns why.
  Async<> handle(const FetchMany& fetch) {
    const TimePoint answer_by = Clock::now() + kLongestOpening;
    FoundMany found;
    found.sizes.resize(fetch.objects.size());
    std::vector<std::shared_ptr<const void>> owners;
    owners.reserve(fetch.objects.size());
    Extents extents;
    for (std::size_t i = 0; i < fetch.objects.size() && Clock::now() < answer_by; ++i) {
      std::optional<Payload> payload = receiver_.source_.open(fetch.objects[i]);
      if (!payload || payload->info.size > kChunkBytes - extents.size()) continue;
      found.sizes[i] = static_cast<std::uint32_t>(payload->info.size);
      extents.append(*payload);
      owners.push_back(std::move(payload->owner));
    }
    co_await write_found(*connection_, std::move(found), extents.slice(0, kChunkBytes));
  }

  // A reader counts until it confirms, because the last bytes may still be in this machine's socket
  // buffer.
  Async<> handle(const Fetched& /*fetched*/) {
    set_reading(false);
    co_return;
  }

  static Async<> handle(const Ping& /*ping*/) { co_return; }

  template <typename Answer>
  static Async<> handle(const Answer& /*answer*/) {
    throw_unexpected_message();
  }

  Async<Ack::Status> receive_chunk(const Chunk& chunk) {
    const std::shared_ptr<IncomingBatch> batch = receiver_.batch_table_.find(chunk.batch);
    std::optional<Buffers> destination;
    if (batch) destination = batch->begin_chunk(chunk, eviction());

    if (!destination) {
      const Scratch scratch(chunk.bytes);
      Chunk as_sent = chunk;
      as_sent.compressed = false;
      std::ignore = co_await read_payload(*connection_, as_sent, Buffers(1, scratch.buffer()));
      if (!batch) co_return Ack::Status::unwanted;
      co_return batch->has(chunk) ? Ack::Status::stored : Ack::Status::corrupt;
    }

    current_batch_ = batch;
    current_chunk_ = chunk;
    const bool intact = co_await read_payload(*connection_, chunk, std::move(*destination));
    current_batch_.reset();
    try {
      batch->end_chunk(chunk, intact);
    } catch (const Error&) {
      // The sink has refused an object. A sender that resumes must not hear that it is stored.
      receiver_.batch_table_.remove(chunk.batch);
      throw;
    }
    if (!intact) receiver_.log_(LogLevel::warning, "a chunk came with the wrong checksum");
    co_return intact ? Ack::Status::stored : Ack::Status::corrupt;
  }

  // Returns a function that closes this connection from any thread. The sender may learn that it is
  // broken long before this side does.
  [[nodiscard]] std::function<void()> eviction() const {
    return [executor = connection_->executor(), weak = std::weak_ptr(connection_)] {
      run_on(executor, [weak] {
        if (const auto connection = weak.lock()) {
          connection->close(Error(Errc::unreachable, "its sender has replaced it"));
        }
      });
    };
  }

  void set_reading(bool reading) {
    if (std::exchange(reading_, reading) == reading) return;
    reading ? ++receiver_.readers_ : --receiver_.readers_;
    if (receiver_.on_readers_changed_) receiver_.on_readers_changed_();
  }

  Receiver& receiver_;
  BatchTable::Owner id_;
  std::shared_ptr<Connection> connection_;
  std::set<BatchId> batch_ids_;  // offered here, and still open
  // The chunk that is being read, which must be released if the connection breaks.
  std::shared_ptr<IncomingBatch> current_batch_;
  Chunk current_chunk_;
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
  const auto handler = std::make_shared<ConnectionHandler>(*this, std::move(connection));
  spawn(executor, handler->run(),
        [handler](const std::optional<Error>& cause) { handler->end(*cause); });
}

}  // namespace sluice::transfer
