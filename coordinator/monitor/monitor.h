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
[[nodiscard]] std::string url_of(const Endpoint& address);

// What a Monitor needs from its host: the status, or the losses with all of their keys.
enum class Question { status, losses };

// Serves the live page, /metrics, /healthz and /api/* for any host of the core. It has its own
// thread, and asks the host only on request and at most a few times a second, so that clients
// cannot delay a drain.
class Monitor {
 public:
  // Runs on the monitor's thread, and must not block. The host answers with `publish`.
  using Ask = std::function<void(Monitor&, Question)>;

  // Throws Error if it cannot listen, or if the address needs a secret.
  Monitor(const Endpoint& address, const Security& security, Logger log, Ask ask);
  ~Monitor();

  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  [[nodiscard]] Endpoint endpoint() const;

  // Thread-safe.
  void publish(Status status);
  void publish(std::vector<Loss> losses);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::monitor
