#include "transfer/net/network.h"

#include <array>
#include <cerrno>
#include <list>
#include <string>
#include <system_error>
#include <vector>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/this_coro.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <sys/socket.h>
#include <unistd.h>

#include "base/format.h"
#include "transfer/net/proof.h"

namespace sluice::transfer {
namespace {

using namespace std::chrono_literals;
using asio::ip::tcp;

// The line end makes a web server answer at once, so that a wrong port gives a quick error.
constexpr std::string_view kMagic = "SLUICE\r\n";
constexpr std::size_t kMaxHelloBytes = 1024;
constexpr Duration kHandshakeTimeout = 5s;

constexpr long kMaxConnections = 8192;
constexpr std::size_t kMaxHandshakes = 256;
// At the limit on handshakes, those that are older than this are dropped.
constexpr Duration kFairHandshakeTime = 250ms;
constexpr Duration kAcceptPause = 10ms;
constexpr Duration kWarningInterval = 1s;

// Asio's own sockets would be inherited by the programs that a host launches.
constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

std::string describe(int error) { return std::generic_category().message(error); }

int open_socket(const tcp::endpoint& address) {
  const int result = socket(address.protocol().family(), SOCK_STREAM | kSocketFlags, 0);
  if (result < 0) throw Error(Errc::io, "cannot open a socket: " + describe(errno));
  return result;
}

socklen_t size_of(const tcp::endpoint& address) { return static_cast<socklen_t>(address.size()); }

template <typename Query>
Endpoint endpoint_of(int socket, Query query) {
  tcp::endpoint address;
  auto size = static_cast<socklen_t>(address.capacity());
  if (query(socket, address.data(), &size) != 0) return {.host = ""};
  asio::ip::address host = address.address();
  if (host.is_v6() && host.to_v6().is_v4_mapped()) {
    host = asio::ip::make_address_v4(asio::ip::v4_mapped, host.to_v6());
  }
  return {host.to_string(), address.port()};
}

// IPv4 comes first, so that "localhost" means the same to the side that listens and the one that
// dials.
std::vector<tcp::endpoint> in_order(const tcp::resolver::results_type& results) {
  std::vector<tcp::endpoint> addresses;
  for (const bool v4 : {true, false}) {
    for (const auto& result : results) {
      if (result.endpoint().address().is_v4() == v4) addresses.push_back(result.endpoint());
    }
  }
  return addresses;
}

Async<std::vector<tcp::endpoint>> resolve(Executor executor, Endpoint peer) {
  boost::system::error_code error;
  const asio::ip::address numeric = asio::ip::make_address(peer.host, error);
  if (!error) co_return std::vector<tcp::endpoint>(1, tcp::endpoint(numeric, peer.port));

  tcp::resolver resolver(executor);
  const std::string port = std::to_string(peer.port);
  const auto results =
      co_await resolver.async_resolve(peer.host, port, tcp::resolver::numeric_service,
                                      asio::redirect_error(asio::use_awaitable, error));
  if (error) throw Error(Errc::unreachable, error.message());
  co_return in_order(results);
}

Async<std::shared_ptr<Connection>> connect_to(Executor executor, tcp::endpoint address) {
  auto connection = std::make_shared<Connection>(executor, open_socket(address));
  connection->close_after(kHandshakeTimeout);
  const int socket = connection->native_handle();
  int error = connect(socket, address.data(), size_of(address)) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    co_await connection->writable();
    socklen_t size = sizeof error;
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error == ECONNREFUSED) throw Error(Errc::refused, describe(error));
  if (error != 0) throw Error(Errc::unreachable, describe(error));
  co_return connection;
}

Async<std::shared_ptr<Connection>> connect_to_any(Endpoint peer) {
  const Executor executor = co_await asio::this_coro::executor;
  const std::vector<tcp::endpoint> addresses = co_await resolve(executor, peer);
  Error failure(Errc::unreachable, "the name has no address");
  for (const tcp::endpoint& address : addresses) {
    try {
      co_return co_await connect_to(executor, address);
    } catch (const Error& error) {
      failure = Error(Errc::unreachable, error.what());
    }
  }
  throw Error(failure);
}

std::string_view as_text(const Frame& frame) {
  return {reinterpret_cast<const char*>(frame.data()), std::span(frame).size_bytes()};
}

}  // namespace

// Accepts connections and runs their handshakes concurrently. Slow handshakes are dropped at the
// limit, so that unauthenticated peers cannot lock others out.
class Network::Listener : public std::enable_shared_from_this<Listener> {
 public:
  Listener(const Network& network, const Executor& executor, int socket, OnAccept on_accept)
      : network_(network),
        socket_(executor, socket),
        pause_(executor),
        on_accept_(std::move(on_accept)) {}

  Async<> run() {
    while (socket_.is_open()) {
      if (handshakes_.size() >= kMaxHandshakes || connection_token_.use_count() > kMaxConnections) {
        co_await drop_slow_handshakes();
        continue;
      }
      const int accepted = accept4(socket_.native_handle(), nullptr, nullptr, kSocketFlags);
      const int error = errno;
      if (accepted >= 0) {
        start_handshake(accepted);
        co_await yield(socket_.get_executor());
      } else if (error == EAGAIN) {
        boost::system::error_code closed;
        co_await socket_.async_wait(asio::posix::descriptor_base::wait_read,
                                    asio::redirect_error(asio::use_awaitable, closed));
      } else {
        warn("cannot accept a connection: " + describe(error));
        co_await drop_slow_handshakes();
      }
    }
  }

  void stop() { socket_.close(); }

 private:
  struct Handshake {
    std::shared_ptr<Connection> connection;
    TimePoint began;
  };

  void start_handshake(int socket) {
    auto connection = std::make_shared<Connection>(socket_.get_executor(), socket);
    connection->attach(connection_token_);
    connection->close_after(kHandshakeTimeout);
    const auto entry = handshakes_.insert(handshakes_.end(), {connection, Clock::now()});
    spawn(socket_.get_executor(), network_.handshake(connection, Side::server),
          [this, self = shared_from_this(), entry,
           peer = remote_endpoint(socket)](const std::optional<Error>& error) {
            std::shared_ptr<Connection> established = std::move(entry->connection);
            handshakes_.erase(entry);
            if (!error) {
              if (socket_.is_open()) on_accept_(std::move(established));
            } else if (error->code() != Errc::unreachable) {  // port checks just connect and go
              warn(fmt::format("refused {}: {}", format_endpoint(peer), error->what()));
            }
          });
  }

  Async<> drop_slow_handshakes() {
    for (const Handshake& handshake : handshakes_) {
      if (Clock::now() - handshake.began < kFairHandshakeTime) break;
      handshake.connection->close(Error(Errc::unreachable, "too slow for a busy port"));
    }
    co_await pause_.wait(kAcceptPause);
  }

  // Warnings are rate-limited, so that unauthenticated peers cannot flood the log.
  void warn(const std::string& text) {
    const bool due = Clock::now() >= next_warning_;
    if (due) next_warning_ = Clock::now() + kWarningInterval;
    network_.log_(due ? LogLevel::warning : LogLevel::debug, "{}", text);
  }

  const Network& network_;
  asio::posix::stream_descriptor socket_;
  Wakeup pause_;
  OnAccept on_accept_;
  std::list<Handshake> handshakes_;  // oldest first
  // Every connection holds a copy, so the use count gives the number of open connections on all
  // threads.
  std::shared_ptr<void> connection_token_ = std::make_shared<char>();
  TimePoint next_warning_;
};

Network::Network(Service service, const Security& security, Logger log, bool encrypt)
    : hello_{.service = service, .has_secret = !security.secret.empty()},
      insecure_(security.insecure),
      encrypt_(encrypt),
      log_(std::move(log)) {
  if (hello_.has_secret) tls_.emplace(security.secret);
}

Async<std::shared_ptr<Connection>> Network::dial(Endpoint peer) const {
  try {
    std::shared_ptr<Connection> connection = co_await connect_to_any(peer);
    co_await handshake(connection, Side::client);
    co_return connection;
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("cannot connect to {}: {}", format_endpoint(peer), error.what()));
  }
}

Async<> check_port(Endpoint peer) {
  const Executor executor = co_await asio::this_coro::executor;
  const std::vector<tcp::endpoint> addresses = co_await resolve(executor, peer);
  for (const tcp::endpoint& address : addresses) {
    try {
      co_await connect_to(executor, address);
      co_return;
    } catch (const Error& error) {
      if (error.code() != Errc::refused || &address == &addresses.back()) throw;
    }
  }
}

int open_listener(const Executor& executor, const Endpoint& address, bool beyond_loopback,
                  std::string_view credential_flag) {
  const auto failure = [&](Errc code, std::string_view cause) {
    return Error(code, fmt::format("cannot listen on {}: {}", format_endpoint(address), cause));
  };
  boost::system::error_code error;
  const auto found = in_order(tcp::resolver(executor).resolve(
      address.host, std::to_string(address.port),
      tcp::resolver::numeric_service | tcp::resolver::passive, error));
  if (error || found.empty()) throw failure(Errc::invalid_argument, error.message());
  const tcp::endpoint& local = found.front();
  if (!local.address().is_loopback() && !beyond_loopback) {
    throw failure(Errc::invalid_argument,
                  fmt::format("an address beyond loopback needs {}, or an explicit --insecure",
                              credential_flag));
  }

  const int socket = open_socket(local);
  const int on = 1;
  if (setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(socket, local.data(), size_of(local)) != 0 || ::listen(socket, SOMAXCONN) != 0) {
    const std::string cause = describe(errno);
    close(socket);
    throw failure(Errc::io, cause);
  }
  return socket;
}

Network::Listening Network::listen(const Executor& executor, const Endpoint& address,
                                   OnAccept on_accept) const {
  const int socket = open_listener(executor, address, tls_ || insecure_, "--secret-file");
  const auto listener = std::make_shared<Listener>(*this, executor, socket, std::move(on_accept));
  spawn(executor, listener->run(), [listener](const std::optional<Error>& thrown) {
    if (thrown) throw Error(*thrown);
  });
  return {local_endpoint(socket), [weak = std::weak_ptr(listener)] {
            if (const auto alive = weak.lock()) alive->stop();
          }};
}

Async<> Network::handshake(std::shared_ptr<Connection> connection, Side side) const {
  const Frame ours = encode(hello_);
  co_await connection->write(Buffers(1, to_buffer(std::span(kMagic))));
  co_await connection->write_frames(std::span(&ours, 1));

  std::string magic(kMagic.size(), '\0');
  co_await connection->read(Buffers(1, to_buffer(std::span(magic))));
  if (magic != kMagic) throw Error(Errc::protocol, "the peer is not Sluice");
  const Frame theirs = co_await connection->read_frame(kMaxHelloBytes);
  connection->set_version(check_hello(hello_, theirs));

  if (tls_) {
    std::string transcript(as_text(side == Side::client ? ours : theirs));
    transcript += as_text(side == Side::client ? theirs : ours);
    if (encrypt_) {
      co_await connection->secure(*tls_, side, transcript);
    } else {
      transcript += "in the clear";
      co_await prove_secret(*connection, *tls_, side, transcript);
    }
  }
  connection->keep_open();
}

Endpoint local_endpoint(int socket) { return endpoint_of(socket, getsockname); }

Endpoint remote_endpoint(int socket) { return endpoint_of(socket, getpeername); }

}  // namespace sluice::transfer
