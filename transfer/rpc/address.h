#pragma once

#include "sluice/types.h"

namespace sluice::control {

[[nodiscard]] inline bool is_wildcard(const Endpoint& address) {
  return address.host == "0.0.0.0" || address.host == "::";
}

[[nodiscard]] inline bool is_loopback(const Endpoint& address) {
  return address.host.starts_with("127.") || address.host == "::1" || address.host == "localhost";
}

// A worker on the coordinator's machine may have a wildcard for a host. It is reached where the
// coordinator is.
[[nodiscard]] inline Endpoint reach(Endpoint worker, const Endpoint& coordinator) {
  if (is_wildcard(worker)) worker.host = coordinator.host;
  return worker;
}

}  // namespace sluice::control
