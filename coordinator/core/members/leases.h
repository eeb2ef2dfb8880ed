#pragma once

#include <algorithm>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::core {

// Finds the workers that have been silent for too long. It counts only time in which the host could
// have heard them: not while the host was paused, and not while it heard from no worker at all,
// which suggests that the host is the one that is cut off.
class Leases {
 public:
  // After `longest_isolation` without a word from anyone, the whole fleet is taken to be silent.
  Leases(Duration length, Duration longest_isolation)
      : length_(length), longest_isolation_(longest_isolation) {}

  // Call it at the start of every step. Returns the time since the last call that did not count.
  Duration advance(TimePoint now);

  // Starts or renews the worker's lease.
  void renew(WorkerId worker);
  void end(WorkerId worker);
  // The worker whose lease ended first, if one has.
  [[nodiscard]] std::optional<WorkerId> expired() const;

  // Whether a whole lease has passed since its last word, in time that counts or not.
  [[nodiscard]] bool is_overdue(WorkerId worker) const { return silence_of(worker) >= length_; }
  // The same for half a lease, which is worth telling an operator if it is two heartbeats or more.
  [[nodiscard]] bool is_silent(WorkerId worker) const {
    return silence_of(worker) >=
           std::min(length_, std::max<Duration>(length_ / 2, std::chrono::seconds{2}));
  }
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

 private:
  struct Lease {
    WorkerId worker = 0;
    TimePoint renewed_at;
    // The value of `counted_` at that time.
    Duration counted{};
  };

  [[nodiscard]] Duration silence_of(WorkerId worker) const;
  [[nodiscard]] Duration check_every() const { return length_ / 10; }

  Duration length_;
  Duration longest_isolation_;
  TimePoint now_;
  TimePoint last_renewal_at_;
  // A lease has ended in silence since then, so the host may be cut off with no lease left.
  bool has_ended_in_silence_ = false;
  Duration counted_{};
  // The first to end comes first.
  std::list<Lease> leases_;
  std::unordered_map<WorkerId, std::list<Lease>::iterator> by_worker_;
};

}  // namespace sluice::core
