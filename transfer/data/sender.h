#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "transfer/data/lanes.h"
#include "transfer/data/outbox.h"
#include "transfer/net/network.h"

namespace sluice::transfer {

// Keeps a path to each peer that it has sent to lately. Thread-safe.
class Sender {
 public:
  Sender(const Network& network, Lanes& lanes) : network_(network), lanes_(lanes) {}

  void send(const Endpoint& peer, const std::shared_ptr<Job>& job, std::vector<ObjectRef> objects);
  void abort(const Job::Filter& chosen);

 private:
  class Path;
  class Stream;

  void prune();

  const Network& network_;
  Lanes& lanes_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Path>> paths_;
};

}  // namespace sluice::transfer
