#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "transfer/data/io_thread_pool.h"
#include "transfer/data/objects.h"
#include "transfer/net/network.h"

namespace sluice::transfer {

// Reads objects from peers, over connections of its own, so that no read waits behind a drain.
// Thread-safe.
class Fetcher {
 public:
  struct Request {
    CommandId id = 0;
    ObjectRef object;
    std::function<void(std::optional<Error>)> done;
  };

  Fetcher(const Network& network, IoThreadPool& threads, ObjectSink& sink)
      : network_(network), threads_(threads), sink_(sink) {}

  void fetch(const Endpoint& peer, Request request);

 private:
  class FetchConnection;

  struct Peer {
    std::deque<Request> queue;
    std::size_t connections = 0;
    // For each idle connection, the index of its thread and a function that wakes it there.
    std::map<const FetchConnection*, std::pair<std::size_t, std::function<void()>>> idle;
  };

  const Network& network_;
  IoThreadPool& threads_;
  ObjectSink& sink_;
  std::mutex mutex_;
  std::map<std::string, Peer> peers_;  // only peers with a connection
};

}  // namespace sluice::transfer
