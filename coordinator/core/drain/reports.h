#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "coordinator/core/drain/drain.h"
#include "coordinator/core/move/send_tracker.h"

namespace sluice::core {

enum class Ending { released, cancelled, lost };

// Tells what each drain has saved and lost, and keeps the records of those that have ended. A
// leaver that was given up may have gone on alone, so its report is corrected when lost objects
// turn up.
class Reports {
 public:
  Reports(Context& context, const Members& members, const KnownCopies& copies,
          const SendTracker& sends)
      : context_(context), members_(members), copies_(copies), sends_(sends) {}

  [[nodiscard]] DrainId next_id();
  // Keeps the record of an ended drain.
  void keep(DrainRecord record);
  // The drain is open again. Returns its id, which is a new one if another drain has taken it.
  // An ended record with that id is kept, and corrected, until the drain ends again.
  [[nodiscard]] DrainId reopen(const DrainRecord& record);

  // Forgets an open drain, with no report.
  void discard(DrainId id);
  // Has the host remember the open drain as it stands.
  void remember(const Drain& drain);
  // Logs and publishes what stands to be lost, for a leaver that is alive past its deadline.
  void publish_overdue(const Drain& drain);
  // Keeps, logs and publishes the last report of a drain.
  void close(const Drain& drain, Ending ending);

  void on(const ObjectsFound& event);
  // Publishes the corrections that have gathered.
  void run();
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

  [[nodiscard]] DrainReport describe(const Drain& drain, std::size_t most_keys) const;
  // In the order in which they ended.
  [[nodiscard]] const std::list<DrainRecord>& ended() const { return ended_; }
  [[nodiscard]] bool is_open(DrainId id) const { return open_.contains(id); }
  [[nodiscard]] const DrainRecord* find(DrainId id) const;
  [[nodiscard]] const DrainRecord* latest_of(WorkerId worker) const;

  [[nodiscard]] std::optional<double> unix_time(std::optional<TimePoint> time) const;
  [[nodiscard]] TimePoint time_of(double unix_time) const;

 private:
  [[nodiscard]] DrainRecord record_of(const Drain& drain) const;
  void add_losses(const Drain& drain, const Balance& balance, std::size_t most_keys,
                  DrainRecord& record) const;
  [[nodiscard]] std::string cause_of_loss(const Drain& drain, std::uint64_t bytes) const;
  void publish(const DrainReport& report);
  void drop_lost(DrainRecord& record);
  void erase(DrainId id);

  Context& context_;
  const Members& members_;
  const KnownCopies& copies_;
  const SendTracker& sends_;

  DrainId last_id_ = 0;
  // For each open drain, the loss that has been published while it was overdue.
  std::map<DrainId, std::optional<std::uint64_t>> open_;
  std::list<DrainRecord> ended_;
  std::unordered_map<DrainId, std::list<DrainRecord>::iterator> ended_by_id_;
  std::size_t lost_kept_ = 0;
  std::unordered_map<ObjectRef, DrainId> lost_in_;
  // What has been found since the last correction. A report changes only as a whole.
  struct Found {
    std::uint64_t objects = 0;
    // By the name of the holder.
    std::map<std::string, std::uint64_t> bytes;
  };
  std::map<DrainId, Found> corrected_;
  TimePoint publish_corrections_at_;
};

// The record's report, with all of its lost keys.
[[nodiscard]] DrainReport full_report(const DrainRecord& record);

}  // namespace sluice::core
