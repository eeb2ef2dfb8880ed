#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "base/logger.h"
#include "transfer/net/channel.h"
#include "transfer/rpc/messages.h"

namespace sluice::control {

[[nodiscard]] inline bool is_wildcard(const Endpoint& address) {
  return address.host == "0.0.0.0" || address.host == "::";
}

// A worker's or a client's connection to the coordinator, with the thread that runs it.
class Session {
 public:
  // Called on the loop's thread.
  struct Listener {
    // For each message that answers no request.
    std::function<void(Message)> on_message;
    std::function<void(const Error&)> on_closed;
  };

  Session(const Security& security, Logger log);
  ~Session();

  // Blocks for a bounded time, and returns this end's address. Throws Error if it fails.
  Endpoint connect(const Endpoint& coordinator, Listener listener = {});

  // Connects to the same coordinator again, once the connection has ended. A session without
  // `on_closed` is a client's, which does that by itself at the next call.
  Endpoint redial();

  // Closes the connection, fails the calls under way and ends the thread.
  void stop();

  // Sends a request and waits, for a bounded time, on any thread but the loop's. Throws Error if
  // the request is invalid, or if it fails.
  template <typename Answer = Done>
  Answer call(const Message& request) {
    Message answer = exchange(request);
    if (auto* expected = std::get_if<Answer>(&answer)) return std::move(*expected);
    throw Error(Errc::protocol, "the coordinator gave an answer of the wrong kind");
  }

  // Only on the loop's thread. Does nothing without a connection.
  void send(const Message& message);
  void close(const Error& cause);

  // A worker on the coordinator's machine may have a wildcard for a host. It is reached where the
  // coordinator is.
  [[nodiscard]] Endpoint reach(Endpoint worker) const;

  [[nodiscard]] transfer::Loop& loop() { return loop_; }

 private:
  Message exchange(const Message& request);
  void receive(Envelope envelope);
  void keep_alive();
  void fail_calls(const Error& cause);

  transfer::Loop loop_;
  Endpoint coordinator_;
  std::string peer_;
  Listener listener_;
  std::unique_ptr<transfer::Channel> channel_;
  std::unique_ptr<transfer::Timer> heartbeat_;
  std::atomic<bool> stopped_ = false;

  std::mutex mutex_;
  RequestId last_request_ = 0;
  std::map<RequestId, std::promise<Message>> calls_;
  std::optional<Error> closed_;
};

}  // namespace sluice::control
