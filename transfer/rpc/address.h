#pragma once

#include "sluice/types.h"

namespace sluice::control {

[[nodiscard]] inline bool is_wildcard(const Endpoint& address) {
  return address.host == "0.0.0.0" || address.host == "::";
}

// A worker on the coordinator's machine may have a wildcard for a host. It is reached where the
// coordinator is.
[[nodiscard]] inline Endpoint reach(Endpoint worker, const Endpoint& coordinator) {
  if (is_wildcard(worker)) worker.host = coordinator.host;
  return worker;
}

}  // namespace sluice::control
