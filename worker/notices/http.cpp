#include "worker/notices/http.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <fmt/core.h>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "sluice/error.h"

namespace sluice::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::uint64_t kLargestBody = 64 * 1024;
constexpr unsigned kHttp11 = 11;

template <bool IsRequest>
using Message = beast::http::message<IsRequest, beast::http::string_body>;

Headers headers_of(const beast::http::fields& fields) {
  Headers result;
  for (const auto& field : fields) {
    result[to_lower(std::string(field.name_string()))] = std::string(field.value());
  }
  return result;
}

// One request and its reply, as blocking steps that share a deadline.
class Exchange {
 public:
  Exchange(Duration timeout, std::stop_token stop) : timeout_(timeout), stop_(std::move(stop)) {}

  void connect(const Endpoint& server) {
    tcp::resolver resolver(io_);
    tcp::resolver::results_type addresses;
    await([&](auto done) {
      resolver.async_resolve(server.host, std::to_string(server.port),
                             [&addresses, done](error_code error, auto found) {
                               addresses = std::move(found);
                               done(error);
                             });
    });
    await([&](auto done) { asio::async_connect(socket_, addresses, done); });
  }

  void adopt(tcp::socket socket) { socket_.assign(tcp::v4(), socket.release()); }

  template <bool IsRequest>
  void send(Message<IsRequest> message, const Headers& headers) {
    for (const auto& [name, value] : headers) message.set(name, value);
    message.keep_alive(false);
    message.prepare_payload();
    await([&](auto done) { beast::http::async_write(socket_, message, done); });
  }

  template <bool IsRequest>
  Message<IsRequest> receive() {
    beast::flat_buffer buffer(2 * kLargestBody);
    beast::http::parser<IsRequest, beast::http::string_body> parser;
    parser.body_limit(kLargestBody);
    // An eager parser overlooks the limit when body bytes arrive together with the header.
    while (!parser.is_done()) {
      await([&](auto done) { beast::http::async_read_some(socket_, buffer, parser, done); });
    }
    return parser.release();
  }

 private:
  // After a throw, the abandoned handler is destroyed with `io_` and never runs.
  template <typename Start>
  void await(Start start) {
    error_code result = asio::error::timed_out;
    start([&result](error_code error, const auto&...) { result = error; });
    io_.restart();
    const std::stop_callback on_stop(stop_, [this] { io_.stop(); });
    io_.run_until(started_ + timeout_);
    if (result == asio::error::timed_out) {
      throw Error(Errc::unreachable, "no answer within " + format_duration(timeout_));
    }
    if (result) throw Error(Errc::unreachable, result.message());
  }

  asio::io_context io_;
  tcp::socket socket_{io_};
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  Duration timeout_;
  std::stop_token stop_;
};

}  // namespace

BaseUrl parse_base_url(std::string_view text) {
  constexpr std::string_view kScheme = "http://";
  std::string_view rest = trim(text);
  if (to_lower(rest).starts_with(kScheme) && printable(rest) == rest) {
    rest.remove_prefix(kScheme.size());
    while (rest.ends_with('/')) rest.remove_suffix(1);
    const auto slash = std::min(rest.find('/'), rest.size());
    return {parse_endpoint(rest.substr(0, slash), 80), std::string(rest.substr(slash))};
  }
  throw Error(Errc::invalid_argument,
              fmt::format("\"{}\" is not a metadata URL: write it like http://127.0.0.1:8111",
                          printable(text)));
}

std::string header(const Headers& headers, const std::string& name) {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Response fetch(const BaseUrl& url, const Request& request, Duration timeout,
               const std::stop_token& stop) {
  const std::string host = format_endpoint(url.server);
  const std::string target = url.path + request.target;
  try {
    Message<true> message(beast::http::string_to_verb(request.method), target, kHttp11);
    message.set(beast::http::field::host, host);
    message.body() = request.body;
    Exchange exchange(timeout, stop);
    exchange.connect(url.server);
    exchange.send(std::move(message), request.headers);
    Message<false> reply = exchange.receive<false>();
    return {reply.result_int(), std::move(reply.body()), headers_of(reply)};
  } catch (const std::runtime_error& error) {
    throw Error(Errc::unreachable,
                fmt::format("{} http://{}{}: {}", request.method, host, target, error.what()));
  }
}

class LoopbackServer::Impl {
 public:
  explicit Impl(Handler handler) : handler_(std::move(handler)) {}

  [[nodiscard]] std::uint16_t port() const { return port_; }

 private:
  void run(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { io_.stop(); });
    accept(stop);
    io_.run();
  }

  void accept(const std::stop_token& stop) {
    acceptor_.async_accept([this, stop](error_code error, tcp::socket socket) {
      if (!error) answer(std::move(socket), stop);
      accept(stop);
    });
  }

  void answer(tcp::socket socket, const std::stop_token& stop) try {
    Exchange exchange(std::chrono::seconds{5}, stop);
    exchange.adopt(std::move(socket));
    const Message<true> request = exchange.receive<true>();
    Response response =
        handler_({std::string(request.method_string()), std::string(request.target()),
                  headers_of(request), request.body()});
    Message<false> reply;
    reply.result(response.status);
    reply.body() = std::move(response.body);
    exchange.send(std::move(reply), response.headers);
  } catch (const Error&) {
    return;  // The client has gone, so there is nobody to tell.
  }

  Handler handler_;
  asio::io_context io_;
  tcp::acceptor acceptor_{io_, {asio::ip::address_v4::loopback(), 0}};
  std::uint16_t port_ = acceptor_.local_endpoint().port();
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

LoopbackServer::LoopbackServer(Handler handler)
    : impl_(std::make_unique<Impl>(std::move(handler))) {}

LoopbackServer::~LoopbackServer() = default;

std::string LoopbackServer::url() const {
  return fmt::format("http://127.0.0.1:{}", impl_->port());
}

}  // namespace sluice::http
