#pragma once

#include <functional>
#include <stop_token>
#include <string>

#include "sluice/types.h"

namespace sluice::notices {

// A series of readings that the workers of a machine take only once, since metadata services limit
// the requests of a whole machine. The first worker to follow a topic publishes: it reads, and
// sends each reading to the others. Another takes over when it exits. While it is silent, as when
// it is stopped, each of the others reads for itself, so sharing never hides a notice for long.
//
// Workers share if they have the same user and network namespace.
struct Feed {
  // If empty, nothing is shared.
  std::string topic;
  // How long a reading may take before the publisher counts as silent.
  Duration patience{};
  // Takes a reading. It must not throw.
  std::function<std::string()> read;
  // Gets each reading, whoever took it, and returns the pause before the next one.
  std::function<Duration(const std::string& reading)> on_reading;
};

// Blocks until `stop` is requested.
void follow(const Feed& feed, const std::stop_token& stop);

}  // namespace sluice::notices
