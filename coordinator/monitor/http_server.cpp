#include "coordinator/monitor/http_server.h"

#include <deque>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <fcntl.h>

#include "transfer/net/network.h"

namespace sluice::monitor {
namespace {

using namespace std::chrono_literals;
namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::ip::tcp;
using transfer::Async;

constexpr std::size_t kMostConnections = 64;
constexpr std::uint32_t kLargestHeader = 32 * 1024;
constexpr Duration kRequestTimeout = 10s;
constexpr Duration kResponseTimeout = 30s;
constexpr Duration kPauseAfterFailure = 100ms;

http::response<http::string_body> to_message(Response response) {
  http::response<http::string_body> message;
  message.result(response.status);
  message.set(http::field::content_type, response.type);
  message.set(http::field::cache_control, "no-store");
  message.set("X-Content-Type-Options", "nosniff");
  for (const auto& [name, value] : response.headers) message.set(name, value);
  message.body() = std::move(response.body);
  message.prepare_payload();
  return message;
}

Request to_request(const http::request_header<>& header, std::string peer) {
  const std::string target(header.target());
  return {.path = target.substr(0, target.find('?')),
          .host = std::string(header[http::field::host]),
          .authorization = std::string(header[http::field::authorization]),
          .peer = std::move(peer)};
}

Response read_only() {
  return {.status = 405, .body = "this server is read-only\n", .headers = {{"Allow", "GET, HEAD"}}};
}

}  // namespace

class HttpServer::Impl {
 public:
  Impl(const transfer::Executor& executor, const Endpoint& address, bool beyond_loopback,
       std::optional<Certificate> certificate)
      : acceptor_(executor), certificate_(std::move(certificate)) {
    const int socket =
        transfer::open_listener(executor, address, beyond_loopback, "--http-token-file");
    endpoint_ = transfer::local_endpoint(socket);
    acceptor_.assign(asio::ip::make_address(endpoint_.host).is_v6() ? tcp::v6() : tcp::v4(),
                     socket);
  }

  void start(Handler handler) {
    handler_ = std::move(handler);
    transfer::spawn(acceptor_.get_executor(), accept());
  }

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }

 private:
  Async<> accept() {
    transfer::Wakeup pause(acceptor_.get_executor());
    while (true) {
      tcp::socket socket(acceptor_.get_executor());
      const auto [error] =
          co_await acceptor_.async_accept(socket, asio::as_tuple(asio::use_awaitable));
      if (error) {
        co_await pause.wait(kPauseAfterFailure);
      } else {
        admit(std::move(socket));
      }
    }
  }

  // At the limit, the oldest connection is closed, so that idle connections cannot lock a client
  // out.
  void admit(tcp::socket socket) {
    fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
    std::erase_if(connections_, [](const auto& connection) { return connection.expired(); });
    if (connections_.size() == kMostConnections) {
      connections_.front().lock()->close();
      connections_.pop_front();
    }
    const auto stream = std::make_shared<beast::tcp_stream>(std::move(socket));
    connections_.push_back(stream);
    // The end of a connection is not logged, because a client may disconnect at any time.
    transfer::spawn(acceptor_.get_executor(), serve_connection(stream),
                    [](const auto& /*cause*/) {});
  }

  Async<> serve_connection(std::shared_ptr<beast::tcp_stream> stream) {
    if (!certificate_) co_return co_await serve_requests(*stream);
    const std::shared_ptr<asio::ssl::context> context = certificate_->context();
    asio::ssl::stream<beast::tcp_stream&> tls(*stream, *context);
    stream->expires_after(kRequestTimeout);
    co_await tls.async_handshake(asio::ssl::stream_base::server, asio::use_awaitable);
    co_await serve_requests(tls);
    stream->expires_after(kRequestTimeout);
    co_await tls.async_shutdown(asio::use_awaitable);
  }

  template <typename Stream>
  Async<> serve_requests(Stream& stream) {
    beast::tcp_stream& connection = beast::get_lowest_layer(stream);
    const std::string peer = transfer::remote_endpoint(connection.socket().native_handle()).host;
    beast::flat_buffer buffer(kLargestHeader);
    for (bool again = true; again;) {
      http::request_parser<http::empty_body> parser;
      parser.header_limit(kLargestHeader);
      connection.expires_after(kRequestTimeout);
      co_await http::async_read_header(stream, buffer, parser, asio::use_awaitable);

      const http::verb method = parser.get().method();
      Response response = read_only();
      if (method == http::verb::get || method == http::verb::head) {
        Request request = to_request(parser.get(), peer);
        response = co_await handler_(std::move(request));
      }
      auto message = to_message(std::move(response));
      if (method == http::verb::head) message.body().clear();
      again = parser.is_done() && parser.get().keep_alive();
      message.keep_alive(again);
      connection.expires_after(kResponseTimeout);
      co_await http::async_write(stream, message, asio::use_awaitable);
    }
  }

  tcp::acceptor acceptor_;
  std::optional<Certificate> certificate_;
  Endpoint endpoint_;
  Handler handler_;
  std::deque<std::weak_ptr<beast::tcp_stream>> connections_;
};

HttpServer::HttpServer(const transfer::Executor& executor, const Endpoint& address,
                       bool beyond_loopback, std::optional<Certificate> certificate)
    : impl_(std::make_unique<Impl>(executor, address, beyond_loopback, std::move(certificate))) {}

HttpServer::~HttpServer() = default;

void HttpServer::start(Handler handler) { impl_->start(std::move(handler)); }

Endpoint HttpServer::endpoint() const { return impl_->endpoint(); }

}  // namespace sluice::monitor
