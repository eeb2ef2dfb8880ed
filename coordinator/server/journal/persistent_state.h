#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/vocabulary.h"
#include "coordinator/server/directory/tombstones.h"
#include "coordinator/server/journal/journal.h"
#include "sluice/status.h"

namespace sluice::server {

// What the server keeps in the journal: its epoch, graves and drains. A thread of its own takes
// changes to the disk, so that a slow or full one delays no drain. Without a journal, it keeps
// nothing.
class PersistentState {
 public:
  struct Drain {
    DrainReport report;
    WorkerId process = 0;
    // All that an open drain has had to save, if it was listed.
    std::optional<std::vector<ObjectInfo>> stock;
  };

  // Begins a new epoch. Throws Error if the journal cannot be read or written.
  PersistentState(journal::Journal* journal, Logger log);

  // Also the first version to issue. It is higher than any of an earlier epoch in the journal.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  [[nodiscard]] bool is_restart() const { return is_restart_; }
  [[nodiscard]] bool has_journal() const { return journal_ != nullptr; }
  [[nodiscard]] DrainId last_drain() const;

  // Fills the graveyard, and follows its changes from now on.
  void keep(Tombstones& tombstones);

  [[nodiscard]] std::vector<Drain> drains() const;
  void put_report(const DrainReport& report, WorkerId process);
  // The report does not reach the disk before the stock.
  void open_drain(const DrainReport& report, WorkerId process, std::span<const ObjectInfo> stock);
  void add_stock(DrainId drain, std::span<const ObjectInfo> objects);
  void erase_stock(DrainId drain);

  // Waits for the disk. A failure is logged, and the changes are kept for another try.
  void commit();

 private:
  void put(const journal::Key& key, journal::Value value);
  void put_pages(DrainId drain, std::span<const ObjectInfo> objects);
  void commit_soon();
  void commit_in_background(const std::stop_token& stop);

  journal::Journal* journal_;
  Logger log_;
  std::uint64_t epoch_;
  bool is_restart_ = false;
  std::map<DrainId, std::uint64_t> stock_pages_;
  std::set<DrainId> reports_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool dirty_ = false;
  bool failing_ = false;
  std::jthread committer_;
};

}  // namespace sluice::server
