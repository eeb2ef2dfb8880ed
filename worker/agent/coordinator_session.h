#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "worker/agent/events.h"

namespace sluice::worker {

// The coordinator speaks every 500 ms, so a gap this long shows that messages are delayed.
inline constexpr std::chrono::milliseconds kDelayedAfter{750};

// A worker's connection to the coordinator: dialling, the Join and Held handshake, epochs, requests
// and silence. When a connection ends, the next tick dials again.
class CoordinatorSession {
 public:
  // Called from within the session's own functions.
  class Listener {
   public:
    // Adds what the worker knows of its drain.
    virtual void complete_join(control::Join& join) = 0;
    // A coordinator has taken the Join. Messages that are sent now precede the Held pages.
    virtual void on_joined(bool new_epoch) = 0;
    // As Agent::ListObjects. A part is listed only when a Held page needs it, to save memory.
    virtual std::optional<std::vector<ObjectInfo>> list_part(std::size_t part) = 0;
    // The coordinator has acknowledged every Held page.
    virtual void on_ready() = 0;
    // A command, or the answer to one of the listener's requests.
    virtual void on_message(control::Envelope envelope) = 0;
    // No open request will be answered.
    virtual void on_closed() = 0;

   protected:
    ~Listener() = default;
  };

  CoordinatorSession(Endpoint coordinator, Listener& listener, Outputs& outputs);

  // Call it first in every step, since the other functions read the time from it.
  void set_time(TimePoint now) { now_ = now; }

  void start(control::Join join);
  void tick();
  void on_connected(const input::Connected& connected);
  void on_disconnected(const input::Disconnected& disconnected);
  void on_received(input::Received received);

  // Does nothing unless the worker is joined.
  void send(control::Message message);
  control::RequestId request(control::Message message);
  // Keeps an object that is gone out of the Held pages that are still to be sent.
  void omit_from_held(const ObjectRef& object);

  // Closes the connection if messages may be waiting on it that were sent long ago.
  void close_if_delayed();
  // The worker is to hold objects, so from now on a failure to join must not end it.
  void count_as_started();
  // Closes the connection for good.
  void stop();

  [[nodiscard]] bool is_joined() const { return phase_ >= Phase::listing; }
  [[nodiscard]] bool is_ready() const { return phase_ == Phase::ready; }
  [[nodiscard]] bool is_stopped() const { return phase_ == Phase::stopped; }
  [[nodiscard]] bool is_current(ConnectionId connection) const {
    return connection == connection_ && is_joined();
  }
  [[nodiscard]] ConnectionId connection() const { return connection_; }
  [[nodiscard]] const Endpoint& coordinator() const { return coordinator_; }
  // How long no coordinator has spoken, without pauses of this process. It is zero until the worker
  // has been in the fleet.
  [[nodiscard]] Duration silence() const;

 private:
  enum class Phase { stopped, disconnected, dialling, joining, listing, ready };

  // What lasts as long as one connection.
  struct Connection {
    Duration opened_at{};  // in running time
    // These two are in real time, because a pause of this process delays messages too.
    TimePoint last_message_at;
    TimePoint delayed_until;
    // When each open request was sent, in running time. The oldest comes first.
    std::map<control::RequestId, Duration> open_requests;
    control::RequestId join_request = 0;
    control::RequestId held_request = 0;
    // What is left of the latest part. It is empty only once there is no further part.
    std::vector<ObjectInfo> unlisted;
    std::size_t next_part = 0;
    std::unordered_set<ObjectRef> omitted;
  };

  // The time since Start, without pauses of this process.
  [[nodiscard]] Duration running_time() const;
  void dial();
  void check_timeouts();
  void accept_epoch(std::uint64_t epoch);
  void refill_unlisted();
  void send_held_page();
  void finish_handshake();
  void close(const Error& cause);
  void fail(const Error& cause);

  Endpoint coordinator_;
  Listener& listener_;
  Outputs& outputs_;

  TimePoint now_;
  TimePoint last_tick_at_;
  Duration running_time_at_tick_{};
  Duration heard_at_{};  // in running time

  control::Join join_;
  // The epochs that the worker has moved on from, the oldest first.
  std::deque<std::uint64_t> former_epochs_;
  bool has_started_ = false;
  // Why the latest attempt to join failed. A repeated cause is not logged again.
  std::string last_failure_;

  Phase phase_ = Phase::disconnected;
  ConnectionId connection_ = 0;
  control::RequestId last_request_ = 0;
  Connection current_;
};

}  // namespace sluice::worker
