#pragma once

#include <deque>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "coordinator/server/context.h"
#include "coordinator/server/journal/records.h"

namespace sluice::server {

// Writes the server's records, and has them committed in the background, so that a slow or full
// disk delays only what must be durable. Without a disk the journal serves only a server that
// starts again in this process, and the bulky records are left out: tombstones and drains'
// lists of objects.
class PersistentState {
 public:
  // The error is empty if the records are on the disk.
  using Then = std::function<void(const std::string& error)>;

  PersistentState(Context& context, bool durable, std::uint64_t epoch,
                  std::map<DrainId, std::uint64_t> pages_of_objects);

  void put(journal::Record record);
  void put_tombstone(const Tombstones::Digest& key, std::optional<std::uint64_t> floor);
  void add_objects(DrainId drain, std::span<const ObjectInfo> objects);
  void erase_objects(DrainId drain);

  // Calls `then` once every earlier record is on the disk, or a commit of them has failed.
  void when_durable(Then then);
  void on(const input::Committed& event);

  // Call it at the end of every step.
  void run();
  [[nodiscard]] TimePoint wake_at() const;

 private:
  Context& context_;
  bool durable_;
  std::map<DrainId, std::uint64_t> pages_of_objects_;
  journal::Records changes_;

  // Changes are numbered on from the epoch, so that the answer to an earlier server matches none.
  std::uint64_t last_change_;
  std::uint64_t last_committed_;
  std::optional<std::uint64_t> committing_;
  TimePoint commit_at_;
  bool failing_ = false;
  std::deque<std::pair<std::uint64_t, Then>> waiting_;
};

}  // namespace sluice::server
