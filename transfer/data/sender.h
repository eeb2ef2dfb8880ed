#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "transfer/data/io_thread_pool.h"
#include "transfer/data/send_queue.h"
#include "transfer/net/network.h"

namespace sluice::transfer {

// Keeps a path to each peer that it has sent to lately. Thread-safe.
class Sender {
 public:
  Sender(const Network& network, IoThreadPool& threads) : network_(network), threads_(threads) {}

  void send(const Endpoint& peer, const std::shared_ptr<SendOperation>& operation,
            std::vector<ObjectRef> objects);
  void abort(const SendOperation::Filter& chosen);

 private:
  class Path;
  class Stream;

  void prune();

  const Network& network_;
  IoThreadPool& threads_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Path>> paths_;
};

}  // namespace sluice::transfer
