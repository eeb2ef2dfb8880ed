#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "coordinator/core/view.h"

namespace sluice::core {

// Decides when parking workers send their objects back to memory. The plan and the SendTracker do
// the rest. Parked objects are safe, so they take no link or room while any drain is open, and wait
// for replacements to gather.
class Unparker {
 public:
  Unparker(Context& context, const View& view) : context_(context), view_(view) {}

  void add(WorkerId parking) { parking_.try_emplace(parking); }
  void remove(WorkerId worker) { parking_.erase(worker); }

  // The parking workers that are to send now, in the order of their ids.
  [[nodiscard]] std::vector<WorkerId> senders() const;

  void run();
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

 private:
  struct Parking {
    bool sends = false;
    // What it held when it began to send, or 0 once the log has told of that.
    std::uint64_t bytes_before = 0;
  };

  [[nodiscard]] bool has_object_that_fits(const Member& parking) const;
  [[nodiscard]] bool fleet_is_growing() const;

  Context& context_;
  const View& view_;
  std::map<WorkerId, Parking> parking_;
  TimePoint run_at_;
  // Since when sending has been put off for workers that may be about to join.
  std::optional<TimePoint> put_off_at_;
};

}  // namespace sluice::core
