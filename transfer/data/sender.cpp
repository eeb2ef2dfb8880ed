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

// Longer than the time between a hold's probes, so that the drain finds its connections warm.
constexpr Duration kIdleTimeout = std::chrono::seconds{30};
// Beyond this many paths, idle ones are closed at once.
constexpr std::size_t kMaxPooledPaths = 32;

// Chunks wait in the outbox, where any stream can take them and an abort can drop them, and not in
// a slow stream's socket. Bytes in flight do not count, so long links stay full.
constexpr int kMaxUnsentBytes = 512 << 10;

// How often each of a path's connections may break, on average, with no chunk stored in between.
constexpr std::size_t kBreaksPerConnection = 3;
constexpr std::size_t kSampleBytes = 32U << 10U;

}  // namespace

// The connections to one peer. The lead connection carries only offers, so that room for the next
// batch is reserved while this one's chunks are flowing. One that breaks is replaced, but if one
// stalls or cannot be made, all fall together.
class Sender::Path : public std::enable_shared_from_this<Path> {
 public:
  Path(Sender& sender, Endpoint peer)
      : sender_(sender),
        peer_(std::move(peer)),
        first_lane_(sender.lanes_.pick()),
        outbox_(sender.lanes_.streams_per_path()),
        codec_(sender.lanes_.size()) {}

  Outbox& outbox() { return outbox_; }
  CodecChoice& codec() { return codec_; }
  [[nodiscard]] const Endpoint& peer() const { return peer_; }

  // Wakes the connections that have work, and opens more if there is work for them.
  void wake();
  // Starts a new connection in the place of a broken one, or else closes the path.
  void replace(std::size_t place, const Error& cause);
  void note_progress() { breaks_ = 0; }
  void close(const Error& cause);

 private:
  struct Member {
    std::size_t lane = 0;
    // Only its own lane may own a stream.
    std::weak_ptr<Stream> stream;
  };

  Member start_stream(std::size_t place);

  Sender& sender_;
  Endpoint peer_;
  std::size_t first_lane_;
  Outbox outbox_;
  CodecChoice codec_;
  std::atomic<std::size_t> breaks_ = 0;
  std::mutex mutex_;
  std::vector<Member> members_;  // the lead comes first
  bool closed_ = false;
};

// One connection of a path.
class Sender::Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(std::shared_ptr<Path> path, std::size_t place, const Executor& executor)
      : path_(std::move(path)), place_(place), lead_(place == 0), wake_(executor) {}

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
      // A ping looks like progress, so none goes out while an answer is due.
      if (!wrote && unanswered_ == 0 && Clock::now() - last_write >= kPingInterval) {
        if (lead_ && path_->outbox().close_if_idle_for(kIdleTimeout)) break;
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
    Outbox::ChunkId chunk;
    // A probe's count as none, since they say nothing about a codec.
    std::uint64_t bytes = 0;
    bool compressed = false;
  };

  void end(const Error& cause) {
    if (closed_) return;
    const bool broke = connection_ && !connection_->timed_out() &&
                       (cause.code() == Errc::unreachable || cause.code() == Errc::corrupt);
    close(cause);
    if (!broke) return path_->close(cause);
    if (lead_) path_->outbox().restart_lead();
    for (const Sent& sent : sent_) path_->outbox().put_back(sent.chunk);
    path_->replace(place_, cause);
  }

  // Not in the co_await itself, where GCC 12 miscompiles a conditional.
  Async<bool> write_next() { return lead_ ? write_messages() : write_next_chunk(); }

  Async<bool> write_messages() {
    std::vector<Frame> frames;
    for (const Message& message : path_->outbox().take_messages()) {
      if (!std::holds_alternative<Close>(message)) expect_answer();
      frames.push_back(encode(message));
    }
    if (frames.empty()) co_return false;
    co_await connection_->write_frames(frames);
    co_return true;
  }

  Async<bool> write_next_chunk() {
    std::optional<Outbox::Piece> piece = path_->outbox().take_chunk();
    if (!piece) co_return false;
    expect_answer();
    const bool try_lz4 = !piece->is_probe && should_compress(piece->payload);
    sent_.push_back(
        {{piece->batch, piece->index}, piece->is_probe ? 0 : total_size(piece->payload), try_lz4});
    co_await write_chunk(*connection_, piece->batch, piece->index, std::move(piece->payload),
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
        if (lead_ ? on_lead_answer(decode(frame)) : on_ack(decode_as<Ack>(frame))) path_->wake();
      }
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("cannot send to {}: {}", format_endpoint(path_->peer()),
                                            error.what()));
    }
  }

  bool on_lead_answer(const Message& answer) {
    if (const auto* verdict = std::get_if<Verdict>(&answer)) {
      return path_->outbox().on_verdict(*verdict);
    }
    if (const auto* ack = std::get_if<Ack>(&answer)) return path_->outbox().on_resumed(*ack);
    throw_unexpected_message();
  }

  bool on_ack(const Ack& ack) {
    const Sent sent = sent_.front();
    if (sent.chunk != Outbox::ChunkId(ack.batch, ack.index)) throw_unexpected_message();
    sent_.pop_front();
    if (ack.status == Ack::Status::stored) path_->note_progress();
    if (sent.bytes > 0) path_->codec().delivered(sent.bytes, sent.compressed, Clock::now());
    const bool more_due = path_->outbox().on_ack(ack);
    if (more_due && path_->outbox().idle()) path_->codec().pause();
    return more_due;
  }

  std::shared_ptr<Path> path_;
  std::size_t place_;
  bool lead_;
  Signal wake_;
  std::shared_ptr<Connection> connection_;
  std::size_t unanswered_ = 0;
  std::deque<Sent> sent_;  // and not yet acknowledged
  bool closed_ = false;
};

void Sender::Path::wake() {
  const std::size_t wanted = 1 + std::min(outbox_.chunks_due(), sender_.lanes_.streams_per_path());
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  // Any stream may be the idle one.
  for (const Member& member : std::span(members_).first(
           wanted > 1 ? members_.size() : std::min<std::size_t>(members_.size(), 1))) {
    sender_.lanes_.post(member.lane, [weak = member.stream] {
      if (const auto stream = weak.lock()) stream->wake();
    });
  }
  while (members_.size() < wanted) members_.push_back(start_stream(members_.size()));
}

Sender::Path::Member Sender::Path::start_stream(std::size_t place) {
  const std::size_t lane = first_lane_ + place;
  const Executor executor = sender_.lanes_.at(lane);
  auto stream = std::make_shared<Stream>(shared_from_this(), place, executor);
  Member member{lane, stream};
  Async<> task = stream->run(sender_.network_);
  Stream::supervise(std::move(stream), executor, std::move(task));
  return member;
}

void Sender::Path::replace(std::size_t place, const Error& cause) {
  const std::size_t most_breaks = kBreaksPerConnection * (1 + sender_.lanes_.streams_per_path());
  if (++breaks_ > most_breaks || outbox_.close_if_idle_for(Duration::zero())) return close(cause);
  {
    const std::scoped_lock lock(mutex_);
    if (!closed_) members_.at(place) = start_stream(place);
  }
  wake();
}

void Sender::Path::close(const Error& cause) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  outbox_.close(cause);
  for (const Member& member : members_) {
    sender_.lanes_.post(member.lane, [weak = member.stream, cause] {
      if (const auto stream = weak.lock()) stream->close(cause);
    });
  }
}

void Sender::send(const Endpoint& peer, const std::shared_ptr<Job>& job,
                  std::vector<ObjectRef> objects) {
  const std::string name = format_endpoint(peer);
  const std::scoped_lock lock(mutex_);
  auto found = paths_.find(name);
  if (found == paths_.end() || !found->second->outbox().submit(job, objects)) {
    prune();
    found = paths_.insert_or_assign(name, std::make_shared<Path>(*this, peer)).first;
    SLUICE_CHECK(found->second->outbox().submit(job, objects));
  }
  found->second->wake();
}

void Sender::abort(const Job::Filter& chosen) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, path] : paths_) {
    if (path->outbox().abort(chosen)) path->wake();
  }
}

void Sender::prune() {
  for (auto entry = paths_.begin(); entry != paths_.end();) {
    Path& path = *entry->second;
    const Duration patience = paths_.size() < kMaxPooledPaths ? kIdleTimeout : Duration::zero();
    if (path.outbox().close_if_idle_for(patience)) {
      path.close(Error(Errc::cancelled, "the path is closed"));
      entry = paths_.erase(entry);
    } else {
      ++entry;
    }
  }
}

}  // namespace sluice::transfer
