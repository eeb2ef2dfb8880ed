#include "transfer/data/sender.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/format.h"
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

}  // namespace

// The connections to one peer, which stand and fall together. The lead connection carries only
// offers, so that room for the next batch is reserved while this one's chunks are flowing.
class Sender::Path : public std::enable_shared_from_this<Path> {
 public:
  Path(Sender& sender, Endpoint peer)
      : sender_(sender), peer_(std::move(peer)), first_lane_(sender.lanes_.pick()) {}

  Outbox& outbox() { return outbox_; }
  [[nodiscard]] const Endpoint& peer() const { return peer_; }

  // Wakes the connections that have work, and opens more if there is work for them.
  void wake();
  void close(const Error& cause);

 private:
  struct Member {
    std::size_t lane = 0;
    // Only its own lane may own a stream.
    std::weak_ptr<Stream> stream;
  };

  void add_stream();

  Sender& sender_;
  Endpoint peer_;
  std::size_t first_lane_;
  Outbox outbox_;
  std::mutex mutex_;
  std::vector<Member> members_;  // the lead comes first
  bool closed_ = false;
};

// One connection of a path.
class Sender::Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(std::shared_ptr<Path> path, bool lead, const Executor& executor)
      : path_(std::move(path)), lead_(lead), wake_(executor) {}

  // Closes the whole path when `task` ends.
  static void supervise(std::shared_ptr<Stream> stream, const Executor& executor, Async<> task) {
    spawn(executor, std::move(task), [self = std::move(stream)](const std::optional<Error>& cause) {
      self->path_->close(cause.value_or(Error(Errc::cancelled, "the path is closed")));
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
    close(Error(Errc::cancelled, "the path is closed"));
  }

  void wake() { wake_.notify(); }

  void close(const Error& cause) {
    closed_ = true;
    if (connection_) connection_->close(cause);
    wake();
  }

 private:
  // Not in the co_await itself, where GCC 12 miscompiles a conditional.
  Async<bool> write_next() { return lead_ ? write_messages() : write_next_chunk(); }

  Async<bool> write_messages() {
    std::vector<Frame> frames;
    for (const Message& message : path_->outbox().take_messages()) {
      if (std::holds_alternative<Offer>(message)) expect_answer();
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
    co_await write_chunk(*connection_, piece->batch, piece->index, std::move(piece->payload));
    co_return true;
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
        Outbox& outbox = path_->outbox();
        const bool more_due = lead_ ? outbox.on_verdict(decode_as<Verdict>(frame))
                                    : outbox.on_ack(decode_as<Ack>(frame));
        if (more_due) path_->wake();
      }
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("cannot send to {}: {}", format_endpoint(path_->peer()),
                                            error.what()));
    }
  }

  std::shared_ptr<Path> path_;
  bool lead_;
  Signal wake_;
  std::shared_ptr<Connection> connection_;
  std::size_t unanswered_ = 0;
  bool closed_ = false;
};

void Sender::Path::wake() {
  const std::size_t wanted = 1 + std::min(outbox_.chunks_due(), kMaxStreams);
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  // Any stream may be the idle one.
  for (const Member& member : std::span(members_).first(
           wanted > 1 ? members_.size() : std::min<std::size_t>(members_.size(), 1))) {
    sender_.lanes_.post(member.lane, [weak = member.stream] {
      if (const auto stream = weak.lock()) stream->wake();
    });
  }
  while (members_.size() < wanted) add_stream();
}

void Sender::Path::add_stream() {
  const std::size_t lane = first_lane_ + members_.size();
  const Executor executor = sender_.lanes_.at(lane);
  auto stream = std::make_shared<Stream>(shared_from_this(), members_.empty(), executor);
  members_.push_back({lane, stream});
  Async<> task = stream->run(sender_.network_);
  Stream::supervise(std::move(stream), executor, std::move(task));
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

void Sender::abort(CommandId drain_send) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, path] : paths_) {
    if (path->outbox().abort(drain_send)) path->wake();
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
