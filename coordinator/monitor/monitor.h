#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/logger.h"
#include "sluice/status.h"
#include "sluice/types.h"

namespace sluice::monitor {

inline constexpr std::uint16_t kDefaultPort = 7480;

// As in "http://127.0.0.1:7480/".
[[nodiscard]] std::string url_of(const Endpoint& address, bool is_https);

struct Options {
  Endpoint address;
  Security security;
  // These are the `http_*_file` settings, and each may be empty.
  std::string token_file;
  std::string cert_file;
  std::string key_file;
};

// What a Monitor needs from its host: the status, or the losses with all of their keys.
enum class Question { status, losses };

// Serves the live page, /metrics, /healthz and /api/* for any host of the core. It has its own
// thread, and asks the host only on request and at most a few times a second, so that clients
// cannot delay a drain.
class Monitor {
 public:
  // Runs on the monitor's thread, and must not block. The host answers with `publish`.
  using Ask = std::function<void(Monitor&, Question)>;

  // Throws Error if it cannot listen, if the address needs a token, or if a file cannot be used.
  Monitor(const Options& options, const Logger& log, Ask ask);
  ~Monitor();

  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  [[nodiscard]] Endpoint endpoint() const;
  [[nodiscard]] std::string url() const;

  // Thread-safe.
  void publish(Status status);
  void publish(std::vector<Loss> losses);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::monitor
