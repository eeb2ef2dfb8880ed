#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include <boost/asio/posix/stream_descriptor.hpp>

#include "transfer/net/async.h"
#include "transfer/net/buffers.h"
#include "transfer/net/channel.h"
#include "transfer/net/tls.h"

namespace sluice::transfer {

// A TCP connection, perhaps under TLS, that carries frames and raw payload. It lives on one thread,
// and allows one reader and one writer at a time. Its operations throw Error.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // Takes over a non-blocking socket.
  Connection(const Executor& executor, int socket);

  [[nodiscard]] Executor executor() { return socket_.get_executor(); }
  [[nodiscard]] int native_handle() { return socket_.native_handle(); }

  // The version of the protocol that the handshake has settled on.
  [[nodiscard]] std::uint16_t version() const { return version_; }
  void set_version(std::uint16_t version) { version_ = version; }

  // Hands an idle connection to another thread.
  void move_to(const Executor& executor);

  // Keeps `token` until the connection is destroyed.
  void attach(std::shared_ptr<void> token) { token_ = std::move(token); }

  // Puts everything that follows under TLS.
  Async<> secure(const TlsContext& context, Side side, std::string_view transcript);
  [[nodiscard]] bool is_encrypted() const { return tls_.has_value(); }

  // Both transfer all of `buffers`, whose memory must stay valid meanwhile.
  Async<> read(Buffers buffers);
  Async<> write(Buffers buffers);

  Async<Frame> read_frame(std::size_t max_bytes = kMaxFrameBytes);
  // `payload` follows the last frame, in the same system call.
  Async<> write_frames(std::span<const Frame> frames, std::span<const iovec> payload = {});

  Async<> writable();

  // Each replaces the previous timeout. The second one starts again whenever a byte moves.
  void close_after(Duration timeout);
  void close_if_stalled(Duration timeout);
  void keep_open() { timeout_.reset(); }

  [[nodiscard]] bool timed_out() const { return timed_out_; }

  // Makes all operations, present and future, throw the first cause given.
  void close(const Error& cause);

  // Tells the peer that nothing more will be written.
  void end_writes();

  // False if an idle connection has been closed by the peer.
  [[nodiscard]] bool looks_alive();

 private:
  using WaitType = asio::posix::descriptor_base::wait_type;

  Async<> wait(WaitType type);
  // Moves some bytes, in the direction that `type` names, or returns 0 if the caller is to `wait`.
  // `flags` are those of `sendmsg`.
  std::size_t try_move(WaitType type, std::span<iovec> buffers, int flags = 0);
  Async<> read_ahead();
  // Copies what has been read ahead into the first buffer, and returns how much that is.
  std::size_t take_unread(iovec buffer);
  void note_progress();
  Async<> send_ciphertext(int flags = 0);
  Async<> receive_ciphertext();

  void start_timeout(Duration timeout, bool renewed_by_progress);
  void watch();
  void throw_if_closed() const;

  asio::posix::stream_descriptor socket_;
  std::optional<TlsSession> tls_;
  std::optional<Error> closed_;
  std::shared_ptr<void> token_;
  std::size_t work_since_yield_ = 0;
  std::uint16_t version_ = 0;

  // A short read takes what else has arrived too, so that a small message costs one system call.
  std::array<std::byte, 4096> ahead_{};
  std::span<const std::byte> unread_;

  asio::steady_timer watchdog_;
  bool watching_ = false;
  bool timed_out_ = false;
  std::optional<Duration> timeout_;
  bool renewed_by_progress_ = false;
  TimePoint timeout_start_;
};

}  // namespace sluice::transfer
