#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/vocabulary.h"
#include "coordinator/server/events.h"

namespace sluice::server {

// A put of one object or of a page of them, from the issue of their versions until the writer has
// heard how it ended.
struct Write {
  enum class State { under_way, stored, failed };

  struct Item {
    ObjectInfo object;
    // Which of the workers have reported it. It shows only once all have.
    std::bitset<2> stored_on;
    // Its key has been removed or given a higher version since it began, so it must never show.
    bool overtaken = false;
  };

  // Their versions are consecutive.
  std::vector<Item> items;
  // One for each copy.
  std::vector<WorkerId> workers;
  ConnectionId writer = 0;
  State state = State::under_way;
  // The items that some worker has yet to report.
  std::size_t missing_items = 0;
  std::uint64_t missing_bytes = 0;
  // How often the bucket has yet to confirm that replaced versions cannot come back.
  int bucket_waits = 0;
  // The EndPut that waits for the workers' reports.
  std::optional<control::RequestId> waiting;

  // The first item's version names the write.
  [[nodiscard]] std::uint64_t version() const { return items.front().object.version; }
  [[nodiscard]] Item& item(std::uint64_t item_version) { return items[item_version - version()]; }
  [[nodiscard]] bool is_stored(const Item& one) const {
    return one.stored_on.count() == workers.size();
  }
  [[nodiscard]] bool goes_to(WorkerId worker) const {
    return std::ranges::count(workers, worker) > 0;
  }
};

// The writes that are open. They are few, about one for each client or task, so they are searched.
class Writes {
 public:
  struct Promised {
    std::uint64_t bytes = 0;
    std::uint32_t count = 0;
  };

  // More than a coordinator can be expected to issue.
  static constexpr std::uint64_t kVersionsPerEpoch = std::uint64_t{1} << 32U;

  // Versions count up from `first_version`.
  explicit Writes(std::uint64_t first_version)
      : first_version_(first_version), next_version_(first_version) {}

  [[nodiscard]] std::uint64_t first_version() const { return first_version_; }
  [[nodiscard]] std::uint64_t next_version() const { return next_version_; }
  // Keeps new versions above one from an earlier coordinator, whose clock may have been ahead.
  void witness(std::uint64_t version) {
    if (version >= next_version_) next_version_ = version + kVersionsPerEpoch;
  }

  // Issues the objects' versions. Throws Errc::refused if the writer has too many puts open.
  const Write& begin(std::vector<Write::Item> items, std::vector<WorkerId> workers,
                     ConnectionId writer);
  Write end(std::uint64_t version);

  // Marks the key's items in the writes that began before the one of this version; by default, in
  // all.
  void overtake(const std::string& key, std::uint64_t version = UINT64_MAX);

  // Each finds the write by any of its items.
  [[nodiscard]] Write* find(std::uint64_t version);
  [[nodiscard]] Write* find(const ObjectInfo& object);
  [[nodiscard]] std::vector<Write*> by_writer(ConnectionId writer);
  [[nodiscard]] std::vector<Write*> to_worker(WorkerId worker);
  // What the puts under way will add to the worker.
  [[nodiscard]] Promised promised(WorkerId worker) const;

 private:
  std::vector<Write*> where(const std::function<bool(const Write&)>& matches);

  std::uint64_t first_version_;
  std::uint64_t next_version_;
  std::map<std::uint64_t, Write> writes_;
  std::size_t open_items_ = 0;
  // The items of the writes below `indexed_below_`. A write is indexed only once something later
  // has ended, which spares the usual one that cost.
  std::unordered_multimap<std::string_view, Write::Item*> by_key_;
  std::uint64_t indexed_below_ = 0;
};

}  // namespace sluice::server
