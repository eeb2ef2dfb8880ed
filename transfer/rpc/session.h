#pragma once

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

// A client's connection to the coordinator, with the thread that runs it. It sends heartbeats, and
// connects again at the first call after the connection has ended.
class Session {
 public:
  struct Listener {
    // Called on the session's thread. If it is set, the session sends no heartbeats and does not
    // connect again.
    std::function<void(const Error&)> on_closed;
  };

  Session(const Security& security, Logger log);
  ~Session();

  // Blocks for a bounded time. Throws Error if it fails.
  void connect(const Endpoint& coordinator, Listener listener = {});

  // Sends a request and waits, for a bounded time. Throws Error if the request is invalid, or if
  // it fails.
  template <typename Answer = Done>
  Answer call(const Message& request) {
    Message answer = exchange(request);
    if (auto* expected = std::get_if<Answer>(&answer)) return std::move(*expected);
    throw Error(Errc::protocol, "the coordinator gave an answer of the wrong kind");
  }

  // Replaces a wildcard in the address of a worker.
  [[nodiscard]] Endpoint reach(Endpoint worker) const;

 private:
  void dial();
  Message exchange(const Message& request);
  void receive(Envelope envelope);
  void close(const Error& cause);
  void keep_alive();
  void fail_calls(const Error& cause);

  transfer::Loop loop_;
  Endpoint coordinator_;
  std::string peer_;
  Listener listener_;
  std::unique_ptr<transfer::Channel> channel_;
  std::unique_ptr<transfer::Timer> heartbeat_;

  std::mutex mutex_;
  RequestId last_request_ = 0;
  std::map<RequestId, std::promise<Message>> calls_;
  std::optional<Error> closed_;
};

}  // namespace sluice::control
