#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/notices.h"
#include "coordinator/core/objects/immovable.h"
#include "sluice/policy.h"
#include "sluice/status.h"

namespace sluice::core {

[[nodiscard]] Duration margin_of(const Notices& notices, const Policy& policy);

// The state of one leaver, from its notice to its release or death.
struct Drain {
  DrainId id = 0;
  WorkerId worker = 0;
  std::string source;
  Notices notices;
  WorkerState state = WorkerState::holding;
  TimePoint noticed_at;

  // The TakeStock that awaits its answer.
  struct StockRequest {
    // An answer to this request, or to a repeat of it, will do.
    CommandId first_id = 0;
    TimePoint repeat_at;
    bool last_check = false;
  };
  std::optional<StockRequest> stock_request;
  // The first inventory is complete.
  bool listed = false;
  ImmovableObjects immovable;

  // One of the paths that it plans to use has been probed since the notice.
  bool path_probed = false;
  // A replacement has been counted as this leaver's.
  bool replaced = false;
  // It has begun to use the destinations of last resort.
  bool uses_last_resort = false;
  // It is alive past its deadline with objects unsaved, and has been reported as partial.
  bool overdue = false;
  std::optional<std::uint64_t> lost_bytes_reported;

  // From the latest plan.
  std::optional<TimePoint> starts_at;
  std::optional<double> estimate;
  std::vector<WorkerId> receivers;
  std::uint64_t bytes_without_room = 0;
  std::optional<TimePoint> announced_start;
  bool warned_short = false;
  // The gate, as the host was last told.
  std::optional<TimePoint> admits_until;
  std::uint64_t admits_bytes = 0;

  // The last Fallback.
  struct FallbackGist {
    std::vector<std::string> sources;
    std::optional<TimePoint> deadline;
    std::vector<WorkerId> receivers;

    bool operator==(const FallbackGist&) const = default;
  };
  FallbackGist fallback;
  TimePoint fallback_expires_at;

  std::optional<TimePoint> first_byte_at;
  struct Delivered {
    std::string receiver;
    std::uint64_t bytes = 0;
  };
  std::map<WorkerId, Delivered> delivered;
  std::string last_failure;
};

}  // namespace sluice::core
