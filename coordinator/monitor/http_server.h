#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "coordinator/monitor/certificate.h"
#include "coordinator/monitor/http.h"
#include "transfer/net/async.h"

namespace sluice::monitor {

// A read-only HTTP/1.1 server, with bounds on connections, requests and time. Stop its executor
// before it is destroyed.
class HttpServer {
 public:
  using Handler = std::function<transfer::Async<Response>(Request)>;

  // With a certificate it speaks only HTTPS. Throws Error if it cannot listen, or if the address
  // lies beyond loopback and may not.
  HttpServer(const transfer::Executor& executor, const Endpoint& address, bool beyond_loopback,
             std::optional<Certificate> certificate);
  ~HttpServer();

  void start(Handler handler);

  [[nodiscard]] Endpoint endpoint() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::monitor
