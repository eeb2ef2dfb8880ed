#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/logger.h"
#include "base/vocabulary.h"
#include "sluice/error.h"

// Control connections. They hide Asio, so that their users compile quickly.
namespace sluice::transfer {

// One serialised Cap'n Proto message, in words so that it can be read in place.
using Frame = std::vector<std::uint64_t>;

inline constexpr std::size_t kMaxFrameBytes = std::size_t{32} << 20U;

// A connection whose peer has proved the secret and speaks our version. Use it, and expect its
// callbacks, only on its loop's thread. Destroying it closes it, and no callback follows.
class Channel {
 public:
  virtual ~Channel() = default;

  // Starts reading. `on_closed` comes once, last. An Error thrown by `on_frame` closes the channel
  // with that cause. Either callback may destroy the channel.
  virtual void start(std::function<void(std::span<const std::uint64_t>)> on_frame,
                     std::function<void(const Error&)> on_closed) = 0;

  // Queues a frame. A peer that lets the queue pass its bound is disconnected.
  virtual void send(Frame frame) = 0;

  // Sends what is queued, for a bounded time, and closes; the channel may be destroyed at once.
  virtual void finish() = 0;

  [[nodiscard]] virtual Endpoint local() const = 0;
  [[nodiscard]] virtual Endpoint remote() const = 0;
};

// Use it only on its loop's thread. Destroying it cancels it.
class Timer {
 public:
  virtual ~Timer() = default;

  // Replaces the previous time and action.
  virtual void set(TimePoint when, std::function<void()> action) = 0;
  virtual void cancel() = 0;
};

// One thread, which runs channels, timers and posted work one at a time. Its channels and timers
// must be destroyed before it: on its thread, or after `stop`.
class Loop {
 public:
  Loop(const Security& security, const Logger& log);
  ~Loop();

  // Thread-safe. Work posted after `stop` is discarded.
  void post(std::function<void()> work);

  // Lets finishing channels flush, for a bounded time, and joins the thread.
  void stop();

  // Accepts connections until `stop`, and returns the bound address. Call it from any thread.
  // Throws Error if it cannot listen, or if the address needs a secret.
  Endpoint listen(const Endpoint& address, std::function<void(std::unique_ptr<Channel>)> on_accept);

  // Thread-safe. Calls one of the two, within a bounded time.
  void connect(const Endpoint& address, std::function<void(std::unique_ptr<Channel>)> on_connected,
               std::function<void(const Error&)> on_failed);

  // Thread-safe. Tells, within a bounded time, whether the address refuses connections, which shows
  // that nothing listens there. A peer that cannot be reached does not refuse.
  void check_port(const Endpoint& address, std::function<void(bool refused)> done);

  [[nodiscard]] std::unique_ptr<Timer> make_timer();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::transfer
