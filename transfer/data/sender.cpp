#include "transfer/data/sender.h"

#include <atomic>
#include <deque>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/format.h"
#include "transfer/data/codec_choice.h"
#include "transfer/data/lz4.h"
#include "transfer/data/stream_io.h"

namespace sluice::transfer {
namespace {

// This is longer than the time between a hold's probes, so that the drain finds its connections
// open.
constexpr Duration kIdleTimeout = std::chrono::seconds{30};
// Beyond this many paths, idle ones are closed at once.
constexpr std::size_t kMaxPooledPaths = 32;

// Chunks wait in the send queue and not in a slow stream's socket, so that any stream can take them
// and an abort can drop them. Bytes in flight do not count toward this limit, so links with high
// latency stay full.
constexpr int kMaxUnsentBytes = 512 << 10;

// How often each of a path's connections may break, on average, with no chunk stored in between.
constexpr std::size_t kBreaksPerConnection = 3;
constexpr std::size_t kSampleBytes = 32U << 10U;

}  // namespace

// The streams to one peer. The first carries only offers, so that room for the next batch is
// reserved while this one's chunks are flowing. A stream that breaks is replaced, but one that
// stalls or cannot connect closes the whole path.
class Sender::Path : public std::enable_shared_from_this<Path> {
 public:
  Path(Sender& sender, Endpoint peer)
      : sender_(sender),
        peer_(std::move(peer)),
        first_thread_(sender.threads_.pick()),
        queue_(sender.threads_.streams_per_path()),
        codec_(sender.threads_.size()) {}

  SendQueue& queue() { return queue_; }
  CodecChoice& codec() { return codec_; }
  [[nodiscard]] const Endpoint& peer() const { return peer_; }

  // Wakes the connections that have work, and opens more if there is work for them.
  void wake();
  // Starts a new connection in the place of a broken one, or else closes the path.
  void replace(std::size_t index, const Error& cause);
  void note_progress() { breaks_ = 0; }
  void close(const Error& cause);

 private:
  struct StreamHandle {
    std::size_t thread_index = 0;
    // The pointer is weak, because a stream must be destroyed on its own thread.
    std::weak_ptr<Stream> stream;
  };

  StreamHandle start_stream(std::size_t index);

  Sender& sender_;
  Endpoint peer_;
  std::size_t first_thread_;
  SendQueue queue_;
  CodecChoice codec_;
  std::atomic<std::size_t> breaks_ = 0;
  std::mutex mutex_;
  std::vector<StreamHandle> streams_;  // the offer stream comes first
  bool closed_ = false;
};

// One connection of a path.
class Sender::Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(std::shared_ptr<Path> path, std::size_t index, const Executor& executor)
      : path_(std::move(path)), index_(index), carries_offers_(index == 0), wake_(executor) {}

  // The stream ends with the first of its tasks.
  static void supervise(std::shared_ptr<Stream> stream, const Executor& executor, Async<> task) {
    spawn(executor, std::move(task), [self = std::move(stream)](const std::optional<Error>& cause) {
      self->end(cause.value_or(Error(Errc::cancelled, "the path is closed")));
    });
  }

  Async<> run(const Network& network) {
    connection_ = co_await network.dial(path_->peer());
    setsockopt(connection_->native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMaxUnsentBytes,
               sizeof kMaxUnsentBytes);
    supervise(shared_from_this(), connection_->executor(), read_answers());

    TimePoint last_write = Clock::now();
    while (!closed_) {
      bool wrote = co_await write_next();
      // A ping would reset the stall timeout, so none is sent while an answer is due.
      if (!wrote && unanswered_ == 0 && Clock::now() - last_write >= kPingInterval) {
        if (carries_offers_ && path_->queue().close_if_idle_for(kIdleTimeout)) break;
        co_await write_message(*connection_, Ping());
        wrote = true;
      }
      if (wrote) {
        last_write = Clock::now();
      } else {
        std::ignore = co_await wake_.wait(kPingInterval);
      }
    }
  }

  void wake() { wake_.notify(); }

  void close(const Error& cause) {
    closed_ = true;
    if (connection_) connection_->close(cause);
    wake();
  }

 private:
  struct Sent {
    SendQueue::ChunkId chunk;
    // This is 0 for a probe's chunk, which says nothing about a codec.
    std::uint64_t bytes = 0;
    bool compressed = false;
  };

  void end(const Error& cause) {
    if (closed_) return;
    const bool broke = connection_ && !connection_->timed_out() &&
                       (cause.code() == Errc::unreachable || cause.code() == Errc::corrupt);
    close(cause);
    if (!broke) return path_->close(cause);
    if (carries_offers_) path_->queue().restart_offers();
    for (const Sent& sent : sent_) path_->queue().requeue(sent.chunk);
    path_->replace(index_, cause);
  }

  // This is a function of its own, because GCC 12 miscompiles a conditional inside co_await.
  Async<bool> write_next() { return carries_offers_ ? write_messages() : write_next_chunk(); }

  Async<bool> write_messages() {
    std::vector<Frame> frames;
    for (const Message& message : path_->queue().take_messages()) {
      if (!std::holds_alternative<Close>(message)) expect_answer();
      frames.push_back(encode(message));
    }
    if (frames.empty()) co_return false;
    co_await connection_->write_frames(frames);
    co_return true;
  }

  Async<bool> write_next_chunk() {
    std::optional<SendQueue::OutgoingChunk> chunk = path_->queue().take_chunk();
    if (!chunk) co_return false;
    expect_answer();
    const bool try_lz4 = !chunk->is_probe && should_compress(chunk->payload);
    sent_.push_back(
        {{chunk->batch, chunk->index}, chunk->is_probe ? 0 : total_size(chunk->payload), try_lz4});
    co_await write_chunk(*connection_, chunk->batch, chunk->index, std::move(chunk->payload),
                         try_lz4);
    co_return true;
  }

  bool should_compress(const Buffers& payload) {
    const TimePoint now = Clock::now();
    const CodecChoice::Action action = path_->codec().next(now);
    if (action == CodecChoice::Action::sample) {
      const Buffers sample = first_bytes(payload, kSampleBytes);
      const std::size_t bytes = total_size(sample);
      const std::size_t compressed = compress(sample).size();
      path_->codec().sampled(bytes, compressed > 0 ? compressed : bytes, Clock::now() - now);
    }
    return action == CodecChoice::Action::compress;
  }

  void expect_answer() {
    if (unanswered_++ == 0) connection_->close_if_stalled(kStallTimeout);
  }

  Async<> read_answers() {
    try {
      for (;;) {
        const Frame frame = co_await connection_->read_frame();
        if (unanswered_ == 0) throw_unexpected_message();
        if (--unanswered_ == 0) connection_->keep_open();
        if (carries_offers_ ? on_offer_stream_answer(decode(frame)) : on_ack(decode_as<Ack>(frame)))
          path_->wake();
      }
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("cannot send to {}: {}", format_endpoint(path_->peer()),
                                            error.what()));
    }
  }

  bool on_offer_stream_answer(const Message& answer) {
    if (const auto* reply = std::get_if<OfferReply>(&answer)) {
      return path_->queue().on_offer_reply(*reply);
    }
    if (const auto* ack = std::get_if<Ack>(&answer)) return path_->queue().on_resumed(*ack);
    throw_unexpected_message();
  }

  bool on_ack(const Ack& ack) {
    const Sent sent = sent_.front();
    if (sent.chunk != SendQueue::ChunkId(ack.batch, ack.index)) throw_unexpected_message();
    sent_.pop_front();
    if (ack.status == Ack::Status::stored) path_->note_progress();
    if (sent.bytes > 0) path_->codec().delivered(sent.bytes, sent.compressed, Clock::now());
    const bool more_due = path_->queue().on_ack(ack);
    if (more_due && path_->queue().idle()) path_->codec().pause();
    return more_due;
  }

  std::shared_ptr<Path> path_;
  std::size_t index_;
  bool carries_offers_;
  Wakeup wake_;
  std::shared_ptr<Connection> connection_;
  std::size_t unanswered_ = 0;
  std::deque<Sent> sent_;  // and not yet acknowledged
  bool closed_ = false;
};

void Sender::Path::wake() {
  const std::size_t chunks = queue_.chunks_due();
  // One stream for chunks connects beside the one for offers, which saves three round trips.
  const auto wanted = 1 + std::clamp<std::size_t>(chunks, 1, sender_.threads_.streams_per_path());
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  // If chunks are due, every stream is woken, because any of them may be the idle one.
  for (const StreamHandle& handle : std::span(streams_).first(
           chunks > 0 ? streams_.size() : std::min<std::size_t>(streams_.size(), 1))) {
    sender_.threads_.post(handle.thread_index, [weak = handle.stream] {
      if (const auto stream = weak.lock()) stream->wake();
    });
  }
  while (streams_.size() < wanted) streams_.push_back(start_stream(streams_.size()));
}

Sender::Path::StreamHandle Sender::Path::start_stream(std::size_t index) {
  const std::size_t thread_index = first_thread_ + index;
  const Executor executor = sender_.threads_.at(thread_index);
  auto stream = std::make_shared<Stream>(shared_from_this(), index, executor);
  StreamHandle handle{thread_index, stream};
  Async<> task = stream->run(sender_.network_);
  Stream::supervise(std::move(stream), executor, std::move(task));
  return handle;
}

void Sender::Path::replace(std::size_t index, const Error& cause) {
  const std::size_t most_breaks = kBreaksPerConnection * (1 + sender_.threads_.streams_per_path());
  if (++breaks_ > most_breaks || queue_.close_if_idle_for(Duration::zero())) return close(cause);
  {
    const std::scoped_lock lock(mutex_);
    if (!closed_) streams_.at(index) = start_stream(index);
  }
  wake();
}

void Sender::Path::close(const Error& cause) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  queue_.close(cause);
  for (const StreamHandle& handle : streams_) {
    sender_.threads_.post(handle.thread_index, [weak = handle.stream, cause] {
      if (const auto stream = weak.lock()) stream->close(cause);
    });
  }
}

void Sender::send(const Endpoint& peer, const std::shared_ptr<SendOperation>& operation,
                  std::vector<ObjectRef> objects) {
  const std::string name = format_endpoint(peer);
  const std::scoped_lock lock(mutex_);
  auto found = paths_.find(name);
  if (found == paths_.end() || !found->second->queue().submit(operation, objects)) {
    prune();
    found = paths_.insert_or_assign(name, std::make_shared<Path>(*this, peer)).first;
    SLUICE_CHECK(found->second->queue().submit(operation, objects));
  }
  found->second->wake();
}

void Sender::abort(const SendOperation::Filter& chosen) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, path] : paths_) {
    if (path->queue().abort(chosen)) path->wake();
  }
}

void Sender::prune() {
  for (auto entry = paths_.begin(); entry != paths_.end();) {
    Path& path = *entry->second;
    const Duration idle_timeout = paths_.size() < kMaxPooledPaths ? kIdleTimeout : Duration::zero();
    if (path.queue().close_if_idle_for(idle_timeout)) {
      path.close(Error(Errc::cancelled, "the path is closed"));
      entry = paths_.erase(entry);
    } else {
      ++entry;
    }
  }
}

}  // namespace sluice::transfer
