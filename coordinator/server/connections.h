#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>

#include "base/logger.h"
#include "transfer/net/channel.h"
#include "transfer/rpc/messages.h"

namespace sluice::server {

using ConnectionId = std::uint64_t;

// Where an answer goes.
struct Caller {
  ConnectionId connection = 0;
  control::RequestId request = 0;
};

// The control connections of workers and clients, carrying messages instead of frames.
class Connections {
 public:
  struct Listener {
    // An Error that it throws is the answer to a request. For any other message, it ends the
    // connection.
    std::function<void(Caller, control::Message)> on_message;
    // Not called after `close`.
    std::function<void(ConnectionId, const std::string& cause)> on_closed;
  };

  // The port takes twice as many connections, so that clients leave room for workers.
  static constexpr std::size_t kMaxClients = 4096;

  Connections(Listener listener, Logger log);

  void adopt(std::unique_ptr<transfer::Channel> channel);

  // Until then, a connection counts as a client's.
  void mark_as_worker(ConnectionId connection) { clients_.erase(connection); }
  // Closes those of clients that have been silent for `limit` calls of this.
  void sweep(int limit);

  // These do nothing if the connection has gone.
  void answer(Caller caller, const control::Message& message);
  void send(ConnectionId connection, const control::Message& message);
  void close(ConnectionId connection, const control::Message& last_message);

 private:
  struct Guest {
    int silent_sweeps = 0;
    // It came when clients were at their limit, so it may only join.
    bool surplus = false;
  };

  void expel(ConnectionId connection, const control::Failure& failure);
  void receive(ConnectionId connection, std::span<const std::uint64_t> frame);

  Listener listener_;
  Logger log_;
  ConnectionId last_id_ = 0;
  std::unordered_map<ConnectionId, std::unique_ptr<transfer::Channel>> channels_;
  std::unordered_map<ConnectionId, Guest> clients_;
};

}  // namespace sluice::server
