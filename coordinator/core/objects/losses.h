#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/objects/known_copies.h"
#include "coordinator/core/objects/lost_objects.h"

namespace sluice::core {

// The one record of what is lost now. A loss is kept for as long as any of its objects is missing.
//
// When a worker goes, its loss is first derived from the copies and totals that the core knows. A
// host that knows better then replaces it with ObjectsLost.
class Losses {
 public:
  Losses(Context& context, const Members& members, const KnownCopies& copies)
      : context_(context), members_(members), copies_(copies) {}

  // One of these two is called for each member that goes, before its copies are forgotten.
  void depart(const Member& member);
  void depart(const Member& leaver, const DrainRecord& drain);

  // Call it whether the worker may join or not.
  void on(const WorkerJoined& event);
  void on(const Resumed& event);
  void on(const LossesRestored& event);
  void on(const ObjectsLost& event);
  void on(const WorkersAwaited& event) { awaited_ = event.names; }
  void on(const NotReturned& event);
  void on(const NoLongerLost& event);
  void on(const LossesForgotten& event);

  // Merges the oldest losses. That waits for a step of its own, so that a wave's ObjectsLost come
  // first.
  void run();
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

  // Oldest first.
  [[nodiscard]] std::vector<Loss> list(std::size_t most_keys) const;
  [[nodiscard]] std::vector<Loss> of_worker(const std::string& name) const;
  [[nodiscard]] const LostObjects& objects() const { return objects_; }
  // The latest loss that only a spare copy could have prevented, or null.
  [[nodiscard]] const LossRecord* latest_without_notice() const;
  [[nodiscard]] const std::vector<std::string>& awaited() const { return awaited_; }
  [[nodiscard]] std::uint64_t vanished_bytes() const { return vanished_bytes_; }

 private:
  [[nodiscard]] LossRecord* find(WorkerId worker, const std::string& cause);
  [[nodiscard]] LossRecord new_record(WorkerId worker, std::string name, std::string cause);
  void record_departure(const LossRecord& record, const std::vector<ObjectInfo>& objects);
  void add(const LossRecord& record, const std::vector<ObjectInfo>& objects);
  // Has the host remember the loss, or ends it if nothing of it is missing.
  void update(LossId id);
  void withdraw(LossId id);
  [[nodiscard]] Loss describe(const LossRecord& record, std::size_t most_keys) const;

  Context& context_;
  const Members& members_;
  const KnownCopies& copies_;
  std::map<LossId, LossRecord> records_;
  LostObjects objects_{context_};
  // The latest workers to go, also those with no loss so far.
  std::deque<LossRecord> departures_;
  std::vector<std::string> awaited_;
  LossId last_id_ = 0;
  std::uint64_t vanished_bytes_ = 0;
};

}  // namespace sluice::core
