#pragma once

#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::core {

// Finds the workers that have been silent for too long. It counts only time in which the host was
// there to hear them, so that a pause of the host itself condemns nobody.
class Leases {
 public:
  explicit Leases(Duration length) : length_(length) {}

  void renew(WorkerId worker, TimePoint now);
  void end(WorkerId worker);
  // Ends the leases that have run out, and returns their workers.
  [[nodiscard]] std::vector<WorkerId> take_expired(TimePoint now);
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

 private:
  struct Lease {
    WorkerId worker = 0;
    Duration ends_at{};  // as `listened_` counts
  };

  [[nodiscard]] Duration check_every() const { return length_ / 10; }
  void listen_until(TimePoint now);

  Duration length_;
  Duration listened_{};
  TimePoint listened_until_;
  // The first to end comes first.
  std::list<Lease> leases_;
  std::unordered_map<WorkerId, std::list<Lease>::iterator> by_worker_;
};

}  // namespace sluice::core
