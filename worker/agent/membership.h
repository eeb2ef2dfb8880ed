#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "base/logger.h"
#include "sluice/worker.h"
#include "transfer/rpc/session.h"

namespace sluice::worker {

// Keeps a worker in the fleet: it joins, and joins again as a new incarnation whenever the
// connection ends. It also tells how long the coordinator has been silent.
class Membership {
 public:
  // Called on the session's loop, but for `holdings`.
  struct Listener {
    // A coordinator has taken the Join. Commands and reports may flow from now on.
    std::function<void()> on_joined;
    std::function<std::vector<ObjectInfo>()> holdings;
    std::function<void()> on_holdings_reported;
    std::function<void(control::Message)> on_command;
    std::function<void(const Error&)> on_lost;
  };

  static constexpr std::chrono::milliseconds kTick{250};

  Membership(control::Session& session, Listener listener, Logger log);

  // Throws Error if the coordinator cannot be reached, or refuses. `bound` is where peers connect.
  void join(const WorkerOptions& options, const std::string& machine, std::optional<Duration> grace,
            std::uint64_t disk_rate, const Endpoint& bound);
  // Ends the attempts to join again. Stop the session before this is destroyed.
  void give_up();

  // Thread-safe. Returns the incarnation once the worker is a member, or nothing at `until`.
  [[nodiscard]] std::optional<WorkerId> wait_until_joined(TimePoint until);

  // The rest is for the loop. Call `tick` every kTick.
  void tick();
  [[nodiscard]] Duration silence() const { return silent_ticks_ * kTick; }
  [[nodiscard]] bool joined() const { return joined_; }
  // The latest one that a coordinator has taken.
  [[nodiscard]] WorkerId incarnation() const { return incarnation_; }

 private:
  void introduce();
  void keep_joining();
  void receive(control::Message message);
  void welcome(std::uint64_t epoch);
  void lose(const Error& cause);

  control::Session& session_;
  Listener listener_;
  Logger log_;

  // Used only on the loop. Ticks are counted, so that a pause of this process is no silence.
  std::int64_t silent_ticks_ = 0;
  std::vector<std::uint64_t> former_epochs_;

  // Written under the lock. The loop alone writes `joined_` and `incarnation_`.
  std::mutex mutex_;
  std::condition_variable changed_;
  control::Join join_;
  bool joined_ = false;
  WorkerId incarnation_ = 0;
  bool given_up_ = false;

  std::jthread rejoiner_;
};

}  // namespace sluice::worker
