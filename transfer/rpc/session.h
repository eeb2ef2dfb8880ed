#pragma once

#include <memory>
#include <utility>

#include "transfer/net/deadline.h"
#include "transfer/rpc/messages.h"

namespace sluice::control {

// A client's connection to the coordinator. Calls run on the caller's thread, one at a time, and
// connect again if the connection has ended. A thread of its own sends heartbeats.
class Session {
 public:
  enum class Heartbeats { on, off };

  // Blocks for a bounded time. Throws Error if it cannot connect.
  explicit Session(const Endpoint& coordinator, const Security& security = {},
                   const transfer::Deadline& deadline = {}, Heartbeats heartbeats = Heartbeats::on);
  ~Session();

  // Sends a request and waits, for a bounded time. Throws Error if the request is invalid, or if
  // it fails.
  Message exchange(const Message& request, const transfer::Deadline& deadline = {});

  // Like `exchange`, for a request that has one kind of answer.
  template <typename Answer = Done>
  Answer call(const Message& request, const transfer::Deadline& deadline = {}) {
    return answer_as<Answer>(exchange(request, deadline));
  }

  template <typename Answer>
  static Answer answer_as(Message answer) {
    if (auto* expected = std::get_if<Answer>(&answer)) return std::move(*expected);
    throw Error(Errc::protocol, "the coordinator gave an answer of the wrong kind");
  }

  // Ends the connection, so that the coordinator gives up what is open on it.
  void disconnect();

  // Replaces a wildcard in the address of a worker.
  [[nodiscard]] Endpoint reach(Endpoint worker) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::control
