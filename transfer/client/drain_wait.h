#pragma once

#include <optional>

#include "base/vocabulary.h"
#include "sluice/client.h"
#include "sluice/error.h"

namespace sluice::transfer {

// Waits for one drain to end, in as many steps as its caller needs. A drain goes on while its
// coordinator is restarted, as in an upgrade, and so does the wait. Not thread-safe.
class DrainWait {
 public:
  explicit DrainWait(DrainId id) : id_(id) {}

  // Asks at least once, and returns whether the drain has ended. Throws Error if the drain is
  // unknown, or if the coordinator is away for longer than a restart takes.
  bool wait_until(Client& client, TimePoint return_at);

  // The latest report. Throws the latest Error if the coordinator has never answered.
  [[nodiscard]] const DrainReport& report() const;

  // Whether the other report is of this drain.
  [[nodiscard]] bool follows(const DrainReport& other) const {
    return latest_ && latest_->id == other.id && latest_->worker == other.worker;
  }

 private:
  struct Outage {
    TimePoint since;
    Error cause;
  };

  void poll(Client& client);

  DrainId id_;
  TimePoint began_at_ = std::chrono::steady_clock::now();
  std::optional<DrainReport> latest_;
  std::optional<Outage> outage_;
};

}  // namespace sluice::transfer
