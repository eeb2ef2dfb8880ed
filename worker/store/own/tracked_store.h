#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "worker/store/own/checked_store.h"
#include "worker/store/own/failure_log.h"
#include "worker/store/own/known_objects.h"
#include "worker/store/receipts.h"

namespace sluice::worker {

// An application's store, with what the fleet knows of it. Whatever a call finds out becomes a
// report for the coordinator. Thread-safe. A call throws Error if the store fails.
class TrackedStore {
 public:
  // `on_report` is called when there is something to take.
  TrackedStore(ObjectStore& store, FailureLog& failures, std::function<void()> on_report);

  // Reports the key, and returns its object as the fleet knows it.
  std::optional<ObjectInfo> look_at(const std::string& key);
  // Reports the objects that are wanted, and what has become of those reported before.
  void look_at_all(const KnownObjects::IsWanted& is_wanted);
  // Reports the totals. Returns whether they differ from those of the latest listing.
  [[nodiscard]] bool look_at_totals();
  // Reports the unreadable objects that can be read by now, and offers again what was erased once.
  void retry();

  // Returns nothing unless the store has exactly this object. One whose read fails is reported as
  // unreadable.
  [[nodiscard]] std::optional<transfer::Payload> open(const ObjectRef& object);
  // Stores an object from the fleet, and issues its receipt. One that was here already needs no
  // reservation.
  void keep(const ObjectInfo& object, std::optional<ObjectStore::Reservation> reservation,
            transfer::Origin origin);
  void erase(const ObjectRef& object);

  // These do not call the store, and so do not wait for the application.
  [[nodiscard]] std::string why_unreadable(const ObjectRef& object) const;
  void allow_drop(const std::string& key);
  void offer_again();
  void report(Report report);
  [[nodiscard]] bool has_reported_any() const;
  [[nodiscard]] std::vector<ObjectInfo> reported() const;
  [[nodiscard]] std::vector<Report> take_reports();

 private:
  // These need `turn_`.
  std::optional<ObjectInfo> observe(const std::string& key);
  void report_totals(ObjectStore::Totals all);
  void report_changes(bool even_if_none);

  void set_unreadable(const ObjectRef& object, std::string why);
  [[nodiscard]] bool is_valid(const ObjectInfo& object);

  CheckedStore store_;
  FailureLog& failures_;
  std::function<void()> on_report_;

  // Held from a call of the store until `known_` has its outcome. Otherwise a listing could take an
  // object that has just been accepted for the application's own. Taken before `mutex_`.
  std::mutex turn_;
  // The sums over the latest listing, and over its objects that are not valid.
  ObjectStore::Totals listed_;
  ObjectStore::Totals invalid_;
  // The totals of the latest report.
  control::StoreChanged told_;

  // Never held during a call of the store.
  mutable std::mutex mutex_;
  KnownObjects known_;
  std::unordered_map<ObjectRef, std::string> unreadable_;
  // It stands for them all, because the coordinator keeps a set of objects for each cause.
  std::string first_read_failure_;
  std::vector<Report> reports_;
};

}  // namespace sluice::worker
