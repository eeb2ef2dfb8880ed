#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "coordinator/core/core.h"
#include "coordinator/server/decision_log.h"
#include "coordinator/server/journal/persistent_state.h"
#include "sluice/coordinator.h"

namespace sluice::server {

// The reports of drains, as clients see them. The core knows a drain only from its notice until it
// loses the leaver, or is restarted. Of a drain that is cut off in that way, this keeps the
// account: what turns up on another worker is saved after all, and if the leaver returns, its drain
// goes on under the same id.
class Chronicle {
 public:
  Chronicle(const CoordinatorOptions& options, const core::Core& core, PersistentState& archive,
            const Tombstones& tombstones);

  // These take the core's ids. `process` is the leaver's first incarnation. `stock` gives what it
  // is known to hold, and is called only if there is a journal.
  void opened(DrainId drain, WorkerId process,
              const std::function<std::vector<ObjectInfo>()>& stock);
  void listed(DrainId drain, const std::vector<ObjectInfo>& page);
  // The core is about to lose the leaver, which has not saved these objects.
  void cut_off(DrainId drain, const std::vector<ObjectInfo>& unsaved);
  // Call it once the core has run, to open accounts for the drains that were cut off.
  void take_over();
  void published(DrainId drain);
  [[nodiscard]] DrainId public_id(DrainId drain) const;

  // A worker holds the object.
  void found(const ObjectInfo& object, WorkerId process, const std::string& name);
  // The process is back, and has no notice.
  void stays(WorkerId process);
  // Closes the accounts that have waited long enough.
  void sweep();

  // The core's, with these accounts in place of its own reports.
  [[nodiscard]] Status status() const;
  // By its public id, with all of its lost keys.
  [[nodiscard]] std::optional<DrainReport> report(DrainId id) const;
  // The core's, with these accounts, which may be of workers that it has never known.
  [[nodiscard]] std::vector<std::string> why(const std::string& name) const;

 private:
  struct Account {
    // Its saved bytes are kept up to date.
    DrainReport report;
    WorkerId process = 0;
    // By version.
    std::map<std::uint64_t, ObjectInfo> missing;
    // Until then, the leaver may still be sending by itself.
    std::optional<TimePoint> open_until;
    // The core's drain that carries it on.
    std::optional<DrainId> successor;
    bool listed = true;
    bool corrected = false;
  };

  void reopen(PersistentState::Drain drain);
  void miss(Account& account, const std::vector<ObjectInfo>& objects);
  void forget_missing(Account& account);
  void close(Account& account);
  void announce(const DrainReport& report, WorkerId process);
  void trim();
  [[nodiscard]] DrainReport view(const Account& account, const DrainReport* successor,
                                 std::size_t most_keys) const;

  Logger log_;
  DecisionLog record_;
  std::function<void(const DrainReport&)> on_report_;
  const core::Core& core_;
  PersistentState& archive_;
  const Tombstones& tombstones_;

  // By public id.
  std::map<DrainId, Account> accounts_;
  std::unordered_multimap<std::uint64_t, Account*> missed_by_;
  // By the core's id.
  std::map<DrainId, DrainId> continues_;
  std::map<DrainId, WorkerId> processes_;
  std::map<DrainId, std::vector<ObjectInfo>> cut_off_;
};

}  // namespace sluice::server
