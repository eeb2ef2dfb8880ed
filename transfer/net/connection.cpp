#include "transfer/net/connection.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <system_error>

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/format.h"

namespace sluice::transfer {
namespace {

static_assert(std::endian::native == std::endian::little, "frame prefixes are sent as they lie");

// Goes before each frame. Without the checksum, a flipped bit could rename an object.
struct Prefix {
  std::uint32_t words = 0;
  std::uint32_t checksum = 0;
};

Prefix prefix_of(const Frame& frame) {
  const iovec bytes = to_buffer(std::span(frame));
  return {static_cast<std::uint32_t>(frame.size()),
          static_cast<std::uint32_t>(checksum({&bytes, 1}))};
}

// A socket that is always ready must not starve the other connections on its thread. Work is
// counted in bytes.
constexpr std::size_t kWorkPerTurn = std::size_t{2} << 20U;
constexpr std::size_t kWorkPerCall = std::size_t{16} << 10U;

// `error` is 0 if the peer has closed the connection.
[[noreturn]] void throw_ended(int error) {
  if (error == 0) throw Error(Errc::unreachable, "the peer closed the connection");
  throw Error(Errc::unreachable, "the connection broke: " + std::generic_category().message(error));
}

}  // namespace

Connection::Connection(const Executor& executor, int socket)
    : socket_(executor, socket), watchdog_(executor) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void Connection::move_to(const Executor& executor) {
  throw_if_closed();
  keep_open();
  watching_ = false;
  watchdog_.cancel();
  watchdog_ = asio::steady_timer(executor);
  socket_ = asio::posix::stream_descriptor(executor, socket_.release());
}

Async<> Connection::secure(const TlsContext& context, Side side, std::string_view transcript) {
  tls_.emplace(context, side, transcript);
  for (;;) {
    bool finished = false;
    std::optional<Error> failure;
    try {
      finished = tls_->handshake();
    } catch (const Error& error) {
      failure = error;
    }
    // After a failure this is the alert, from which the peer learns the cause.
    co_await send_ciphertext();
    if (failure) throw Error(*failure);
    if (finished) co_return;
    co_await receive_ciphertext();
  }
}

Async<> Connection::read(Buffers buffers) {
  throw_if_closed();
  std::span<iovec> left(buffers);
  consume(left, 0);
  while (!left.empty()) {
    std::size_t bytes = 0;
    if (tls_) {
      bytes = tls_->decrypt(left.front());
      if (bytes == 0) co_await receive_ciphertext();
    } else if (!unread_.empty()) {
      bytes = take_unread(left.front());
    } else if (left.size() == 1 && left.front().iov_len < ahead_.size()) {
      co_await read_ahead();
    } else {
      bytes = try_move(WaitType::wait_read, left);
      if (bytes == 0) co_await wait(WaitType::wait_read);
    }
    consume(left, bytes);
  }
}

Async<> Connection::write(Buffers buffers) {
  std::span<iovec> left(buffers);
  consume(left, 0);
  while (!left.empty()) {
    std::size_t bytes = 0;
    if (tls_) {
      bytes = tls_->encrypt(left);
      // MSG_MORE keeps the end of each buffer of ciphertext from going in a short packet.
      if (bytes == 0) co_await send_ciphertext(MSG_MORE);
    } else {
      bytes = try_move(WaitType::wait_write, left);
      if (bytes == 0) co_await wait(WaitType::wait_write);
    }
    consume(left, bytes);
  }
  if (tls_) co_await send_ciphertext();
}

Async<Frame> Connection::read_frame(std::size_t max_bytes) {
  Prefix prefix;
  co_await read(Buffers(1, to_buffer(std::span(&prefix, 1))));
  const std::size_t bytes = prefix.words * sizeof(Frame::value_type);
  if (bytes > max_bytes) {
    throw Error(Errc::protocol, fmt::format("a frame of {} is over the limit of {}",
                                            format_size(bytes), format_size(max_bytes)));
  }
  Frame frame(prefix.words);
  co_await read(Buffers(1, to_buffer(std::span(frame))));
  if (prefix_of(frame).checksum != prefix.checksum) {
    throw Error(Errc::corrupt, "a frame's checksum does not match");
  }
  co_return frame;
}

Async<> Connection::write_frames(std::span<const Frame> frames, std::span<const iovec> payload) {
  std::vector<Prefix> prefixes(frames.size());
  Buffers buffers;
  buffers.reserve((2 * frames.size()) + payload.size());
  for (std::size_t i = 0; i < frames.size(); ++i) {
    prefixes[i] = prefix_of(frames[i]);
    buffers.push_back(to_buffer(std::span(&prefixes[i], 1)));
    buffers.push_back(to_buffer(std::span(frames[i])));
  }
  buffers.insert(buffers.end(), payload.begin(), payload.end());
  co_await write(std::move(buffers));
}

Async<> Connection::writable() { return wait(WaitType::wait_write); }

Async<> Connection::wait(WaitType type) {
  throw_if_closed();
  // The error is ignored, because the next system call reports it more precisely.
  boost::system::error_code ignored;
  co_await socket_.async_wait(type, asio::redirect_error(asio::use_awaitable, ignored));
  work_since_yield_ = 0;
  throw_if_closed();
}

std::size_t Connection::try_move(WaitType type, std::span<iovec> buffers, int flags) {
  throw_if_closed();
  if (work_since_yield_ > kWorkPerTurn) return 0;
  msghdr message{};
  message.msg_iov = buffers.data();
  message.msg_iovlen = std::min<std::size_t>(buffers.size(), IOV_MAX);
  const ssize_t bytes = type == WaitType::wait_read
                            ? recvmsg(native_handle(), &message, 0)
                            : sendmsg(native_handle(), &message, MSG_NOSIGNAL | flags);
  const int error = errno;
  if (bytes > 0) {
    work_since_yield_ += kWorkPerCall + bytes;
    note_progress();
    return bytes;
  }
  if (bytes == 0) throw_ended(0);
  if (error != EAGAIN && error != EINTR) throw_ended(error);
  return 0;
}

Async<> Connection::read_ahead() {
  boost::system::error_code error;
  const std::size_t bytes = co_await socket_.async_read_some(
      asio::buffer(ahead_), asio::redirect_error(asio::use_awaitable, error));
  work_since_yield_ = 0;
  throw_if_closed();
  if (error) throw_ended(error == asio::error::eof ? 0 : error.value());
  note_progress();
  unread_ = std::span(ahead_).first(bytes);
}

std::size_t Connection::take_unread(iovec buffer) {
  const std::size_t bytes = std::min(buffer.iov_len, unread_.size());
  std::copy_n(unread_.data(), bytes, static_cast<std::byte*>(buffer.iov_base));
  unread_ = unread_.subspan(bytes);
  return bytes;
}

void Connection::note_progress() {
  if (renewed_by_progress_) timeout_start_ = Clock::now();
}

Async<> Connection::send_ciphertext(int flags) {
  Ciphertext& ciphertext = tls_->ciphertext();
  for (iovec bytes = ciphertext.outgoing(); bytes.iov_len > 0; bytes = ciphertext.outgoing()) {
    const std::size_t sent = try_move(WaitType::wait_write, std::span(&bytes, 1), flags);
    ciphertext.sent(sent);
    if (sent == 0) co_await wait(WaitType::wait_write);
  }
}

Async<> Connection::receive_ciphertext() {
  for (Ciphertext& ciphertext = tls_->ciphertext();;) {
    iovec space = ciphertext.incoming();
    // The first bytes under TLS may have been read ahead with the peer's Hello.
    std::size_t received = take_unread(space);
    if (received == 0) received = try_move(WaitType::wait_read, std::span(&space, 1));
    ciphertext.received(received);
    if (received > 0) co_return;
    co_await wait(WaitType::wait_read);
  }
}

void Connection::close_after(Duration timeout) { start_timeout(timeout, false); }

void Connection::close_if_stalled(Duration timeout) { start_timeout(timeout, true); }

void Connection::start_timeout(Duration timeout, bool renewed_by_progress) {
  timeout_ = timeout;
  renewed_by_progress_ = renewed_by_progress;
  timeout_start_ = Clock::now();
  // A timer that fires too early is simply set again, which keeps this call cheap.
  if (!watching_ || timeout_start_ + timeout < watchdog_.expiry()) watch();
}

void Connection::watch() {
  watching_ = timeout_ && !closed_;
  if (!watching_) return;
  if (Clock::now() >= timeout_start_ + *timeout_) {
    timed_out_ = true;
    close(Error(Errc::unreachable,
                fmt::format("timed out: {} for {}", renewed_by_progress_ ? "no progress" : "waited",
                            format_duration(*timeout_))));
    return;
  }
  watchdog_.expires_at(timeout_start_ + *timeout_);
  watchdog_.async_wait(
      [weak = weak_from_this(), owner = executor()](const boost::system::error_code& cancelled) {
        if (cancelled) return;
        const auto self = weak.lock();
        if (self && self->executor() == owner) self->watch();
      });
}

void Connection::close(const Error& cause) {
  if (closed_) return;
  closed_ = cause;
  boost::system::error_code ignored;
  std::ignore = socket_.close(ignored);
}

void Connection::end_writes() {
  if (!closed_) shutdown(native_handle(), SHUT_WR);
}

bool Connection::looks_alive() {
  char byte = 0;
  return !closed_ && unread_.empty() && recv(native_handle(), &byte, 1, MSG_PEEK) < 0 &&
         errno == EAGAIN;
}

void Connection::throw_if_closed() const {
  if (closed_) throw Error(*closed_);
}

}  // namespace sluice::transfer
