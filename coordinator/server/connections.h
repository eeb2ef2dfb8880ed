#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>

#include "base/logger.h"
#include "transfer/channel.h"
#include "transfer/control/messages.h"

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

  Connections(Listener listener, Logger log);

  void adopt(std::unique_ptr<transfer::Channel> channel);

  // These do nothing if the connection has gone.
  void answer(Caller caller, const control::Message& message);
  void send(ConnectionId connection, const control::Message& message);
  void close(ConnectionId connection, const control::Message& last_message);

 private:
  void receive(ConnectionId connection, std::span<const std::uint64_t> frame);

  Listener listener_;
  Logger log_;
  ConnectionId last_id_ = 0;
  std::unordered_map<ConnectionId, std::unique_ptr<transfer::Channel>> channels_;
};

}  // namespace sluice::server
