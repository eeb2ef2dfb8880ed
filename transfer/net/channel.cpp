#include "transfer/net/channel.h"

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "base/format.h"
#include "base/secrets.h"
#include "transfer/net/io_thread.h"
#include "transfer/net/network.h"

namespace sluice::transfer {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxQueuedBytes = 4 * kMaxFrameBytes;
constexpr Duration kFinishTimeout = 2s;

// Lets a stopping loop wait for its finishing channels.
struct FinishingChannels {
  explicit FinishingChannels(const Executor& executor) : changed(executor) {}

  int channels = 0;
  Wakeup changed;
};

// A channel's state, which its reader and writer keep alive after the channel has gone.
class ChannelState : public std::enable_shared_from_this<ChannelState> {
 public:
  using OnFrame = std::function<void(std::span<const std::uint64_t>)>;
  using OnClosed = std::function<void(const Error&)>;

  ChannelState(std::shared_ptr<Connection> connection, FinishingChannels& finishing)
      : connection_(std::move(connection)), finishing_(finishing), wake_(connection_->executor()) {}

  void start(OnFrame on_frame, OnClosed on_closed) {
    if (std::exchange(reading_, true)) return;
    on_frame_ = std::move(on_frame);
    on_closed_ = std::move(on_closed);
    spawn(connection_->executor(), read(),
          [self = shared_from_this()](const std::optional<Error>& cause) { self->end(*cause); });
  }

  void send(Frame frame) {
    if (phase_ != Phase::open) return;
    const std::size_t bytes = std::span(frame).size_bytes();
    queued_bytes_ += bytes;
    if (bytes > kMaxFrameBytes) {
      close(Error(Errc::protocol, fmt::format("cannot send a frame of {}: the limit is {}",
                                              format_size(bytes), format_size(kMaxFrameBytes))));
    } else if (queued_bytes_ > kMaxQueuedBytes) {
      close(Error(Errc::unreachable, "the peer does not read what it is sent"));
    } else {
      queue_.push_back(std::move(frame));
      wake_writer();
    }
  }

  // Goes on reading until the peer closes, because closing a socket with unread bytes resets the
  // connection, and the peer might never see our last frames.
  void finish() {
    if (phase_ != Phase::open) return;
    phase_ = Phase::finishing;
    counted_ = true;
    ++finishing_.channels;
    connection_->close_after(kFinishTimeout);
    start({}, {});
    wake_writer();
  }

  void abandon() {
    abandoned_ = true;
    if (phase_ == Phase::open) close(Error(Errc::cancelled, "the channel was closed"));
  }

 private:
  enum class Phase { open, finishing, closed };

  // Ends only by throwing.
  Async<> read() {
    for (;;) {
      const Frame frame = co_await connection_->read_frame();
      if (phase_ == Phase::open) on_frame_(frame);
    }
  }

  Async<> write() {
    while (phase_ != Phase::closed) {
      if (!queue_.empty()) {
        const std::vector<Frame> frames = std::exchange(queue_, {});
        queued_bytes_ = 0;
        co_await connection_->write_frames(frames);
      } else if (phase_ == Phase::finishing) {
        connection_->end_writes();
        co_return;
      } else {
        co_await wake_.wait();
      }
    }
  }

  void wake_writer() {
    wake_.notify();
    if (std::exchange(writing_, true)) return;
    // The reader reports a broken connection, after it has delivered the frames that did arrive.
    spawn(connection_->executor(), write(),
          [self = shared_from_this()](const std::optional<Error>& /*broken*/) {});
  }

  void close(const Error& cause) {
    phase_ = Phase::closed;
    queue_.clear();
    connection_->close(cause);
    wake_.notify();
  }

  void end(const Error& cause) {
    close(cause);
    if (counted_) {
      --finishing_.channels;
      finishing_.changed.notify();
    }
    // The callbacks may own the channel.
    const OnFrame on_frame = std::exchange(on_frame_, {});
    const OnClosed on_closed = std::exchange(on_closed_, {});
    if (on_closed && !abandoned_) on_closed(cause);
  }

  std::shared_ptr<Connection> connection_;
  FinishingChannels& finishing_;
  Wakeup wake_;
  OnFrame on_frame_;
  OnClosed on_closed_;
  std::vector<Frame> queue_;
  std::size_t queued_bytes_ = 0;
  Phase phase_ = Phase::open;
  bool reading_ = false;
  bool writing_ = false;
  bool counted_ = false;  // in `finishing_`
  bool abandoned_ = false;
};

class ConnectionChannel final : public Channel {
 public:
  ConnectionChannel(std::shared_ptr<Connection> connection, FinishingChannels& finishing)
      : local_(local_endpoint(connection->native_handle())),
        remote_(remote_endpoint(connection->native_handle())),
        state_(std::make_shared<ChannelState>(std::move(connection), finishing)) {}

  ~ConnectionChannel() override { state_->abandon(); }

  void start(ChannelState::OnFrame on_frame, ChannelState::OnClosed on_closed) override {
    state_->start(std::move(on_frame), std::move(on_closed));
  }
  void send(Frame frame) override { state_->send(std::move(frame)); }
  void finish() override { state_->finish(); }
  [[nodiscard]] Endpoint local() const override { return local_; }
  [[nodiscard]] Endpoint remote() const override { return remote_; }

 private:
  Endpoint local_;
  Endpoint remote_;
  std::shared_ptr<ChannelState> state_;
};

class AsioTimer final : public Timer {
 public:
  explicit AsioTimer(const Executor& executor) : timer_(executor) {}

  void set(TimePoint when, std::function<void()> action) override {
    action_ = std::make_shared<std::function<void()>>(std::move(action));
    timer_.expires_at(when);
    // Asio cannot cancel a wait that has already expired, so the handler runs the action only if it
    // still exists.
    timer_.async_wait([weak = std::weak_ptr(action_)](const boost::system::error_code& error) {
      if (const auto due = weak.lock(); due && !error) std::exchange(*due, {})();
    });
  }

  void cancel() override {
    action_.reset();
    timer_.cancel();
  }

 private:
  asio::steady_timer timer_;
  std::shared_ptr<std::function<void()>> action_;
};

}  // namespace

class Loop::Impl {
 public:
  using OnChannel = std::function<void(std::unique_ptr<Channel>)>;

  Impl(const Security& security, const Logger& log)
      : network_(Service::control, security, log), thread_(log), finishing_(executor()) {
    if (const auto warning = warning_if_short(Credential::secret, security.secret)) {
      log(LogLevel::warning, "{}", *warning);
    }
  }

  Executor executor() { return thread_.executor(); }

  void post(std::function<void()> work) {
    if (!stopping_) run_on(executor(), std::move(work));
  }

  void stop() {
    if (!stopping_.exchange(true)) {
      spawn(executor(), shut_down(),
            [this](const std::optional<Error>& /*none*/) { thread_.request_stop(); });
    }
    if (thread_.is_current()) return;
    const std::scoped_lock lock(join_mutex_);
    thread_.join();
  }

  Endpoint listen(const Endpoint& address, OnChannel on_accept) {
    auto listening = network_.listen(
        executor(), address,
        [this, on_accept = std::move(on_accept)](std::shared_ptr<Connection> connection) {
          on_accept(std::make_unique<ConnectionChannel>(std::move(connection), finishing_));
        });
    post([this, stop = std::move(listening.stop)] { stop_listening_.push_back(stop); });
    return listening.address;
  }

  void connect(const Endpoint& address, OnChannel on_connected,
               std::function<void(const Error&)> on_failed) {
    if (stopping_) return;
    const auto result = std::make_shared<std::shared_ptr<Connection>>();
    spawn(executor(), dial(address, result),
          [this, result, on_connected = std::move(on_connected),
           on_failed = std::move(on_failed)](const std::optional<Error>& error) {
            if (error) {
              on_failed(*error);
            } else {
              on_connected(std::make_unique<ConnectionChannel>(std::move(*result), finishing_));
            }
          });
  }

 private:
  Async<> dial(Endpoint address, std::shared_ptr<std::shared_ptr<Connection>> result) {
    *result = co_await network_.dial(std::move(address));
  }

  Async<> shut_down() {
    for (const auto& stop : stop_listening_) stop();
    const TimePoint deadline = Clock::now() + kFinishTimeout;
    while (finishing_.channels > 0 && Clock::now() < deadline) {
      co_await finishing_.changed.wait(deadline - Clock::now());
    }
  }

  Network network_;
  IoThread thread_;
  FinishingChannels finishing_;
  std::vector<std::function<void()>> stop_listening_;
  std::atomic<bool> stopping_ = false;
  std::mutex join_mutex_;
};

Loop::Loop(const Security& security, const Logger& log)
    : impl_(std::make_unique<Impl>(security, log)) {}

Loop::~Loop() { stop(); }

void Loop::post(std::function<void()> work) { impl_->post(std::move(work)); }

void Loop::stop() { impl_->stop(); }

Endpoint Loop::listen(const Endpoint& address,
                      std::function<void(std::unique_ptr<Channel>)> on_accept) {
  return impl_->listen(address, std::move(on_accept));
}

void Loop::connect(const Endpoint& address,
                   std::function<void(std::unique_ptr<Channel>)> on_connected,
                   std::function<void(const Error&)> on_failed) {
  impl_->connect(address, std::move(on_connected), std::move(on_failed));
}

void Loop::check_port(const Endpoint& address, std::function<void(bool)> done) {
  spawn(impl_->executor(), transfer::check_port(address),
        [done = std::move(done)](const std::optional<Error>& error) {
          done(error && error->code() == Errc::refused);
        });
}

std::unique_ptr<Timer> Loop::make_timer() { return std::make_unique<AsioTimer>(impl_->executor()); }

}  // namespace sluice::transfer
