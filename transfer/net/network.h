#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "base/logger.h"
#include "transfer/net/connection.h"
#include "transfer/net/hello.h"

namespace sluice::transfer {

// Makes and accepts connections whose peers have passed the handshake. Thread-safe. It must outlive
// the running of the executors that it is given.
class Network {
 public:
  using OnAccept = std::function<void(std::shared_ptr<Connection>)>;

  Network(Service service, const Security& security, Logger log, bool encrypt = true);

  // Throws Error, within a bounded time.
  [[nodiscard]] Async<std::shared_ptr<Connection>> dial(Endpoint peer) const;

  struct Listening {
    Endpoint address;
    // Closes the port. Call it on the executor's thread.
    std::function<void()> stop;
  };

  // Calls `on_accept` on `executor`. Throws Error if it cannot listen, or may not.
  [[nodiscard]] Listening listen(const Executor& executor, const Endpoint& address,
                                 OnAccept on_accept) const;

 private:
  class Listener;

  [[nodiscard]] Async<> handshake(std::shared_ptr<Connection> connection, Side side) const;

  Hello hello_;
  std::optional<TlsContext> tls_;
  bool insecure_;
  bool encrypt_;
  Logger log_;
};

// Connects and hangs up, within a bounded time. Throws Errc::refused only if every address of the
// peer answers that nothing listens there.
[[nodiscard]] Async<> check_port(Endpoint peer);

// Returns a socket that listens. Throws Error if it cannot, or if the address lies beyond loopback
// and may not. That error names `credential_flag` as the remedy.
[[nodiscard]] int open_listener(const Executor& executor, const Endpoint& address,
                                bool beyond_loopback, std::string_view credential_flag);

// Both are empty if the socket is no longer connected.
[[nodiscard]] Endpoint local_endpoint(int socket);
[[nodiscard]] Endpoint remote_endpoint(int socket);

}  // namespace sluice::transfer
