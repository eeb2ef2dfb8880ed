#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <boost/unordered/unordered_flat_map.hpp>

#include "coordinator/core/events.h"
#include "coordinator/server/directory/key_order.h"
#include "coordinator/server/directory/tombstones.h"

namespace sluice::server {

// Which workers hold the current version of each key. It knows nothing of drains: it reports
// copies, and the core derives what is safe.
class Directory {
 public:
  // What others must learn of the changes since the last `take_changes`.
  struct Changes {
    // In order. They cover the objects that keep two copies, and those that have, or had, a listed
    // holder or several holders.
    std::vector<core::CopiesReported> reports;
    // The objects that listed workers have gained.
    std::map<WorkerId, std::vector<ObjectInfo>> gained;
    // Copies to erase, of versions that will never count again.
    std::map<WorkerId, std::vector<ObjectRef>> obsolete;
    // Workers whose totals have changed.
    std::set<WorkerId> resized;
    // Lost keys that have been added or removed.
    std::vector<std::string> no_longer_lost;
  };

  // What a version has had to do with the bucket.
  struct BucketHistory {
    // Uploads that have been ordered, and that the bucket has not reported.
    std::uint16_t open_uploads = 0;
    bool was_in_bucket = false;
  };

  struct Record {
    ObjectInfo object;
    std::vector<WorkerId> holders;
    BucketHistory bucket;
  };

  // Whether the key went with its last holder. The core keeps the record of that.
  using IsLost = std::function<bool(const std::string& key)>;

  Directory(Tombstones& tombstones, IsLost is_lost)
      : tombstones_(tombstones), is_lost_(std::move(is_lost)) {}

  void add_worker(WorkerId worker) { workers_.try_emplace(worker, WorkerObjects{worker}); }
  // Returns what is lost with it. The core needs no report of the other objects' holders.
  std::vector<ObjectInfo> remove_worker(WorkerId worker);
  // Listing a worker reports all of its objects.
  void set_listed(WorkerId worker, bool listed);
  [[nodiscard]] bool is_listed(WorkerId worker) const { return workers_.at(worker).listed; }
  // Between these two calls the worker adds every copy that it has. The others are then dropped,
  // and those that were the last of their objects are returned.
  void begin_recount(WorkerId worker);
  std::vector<ObjectInfo> end_recount(WorkerId worker);

  [[nodiscard]] bool is_current(const ObjectInfo& object) const {
    return entry_of(object.key, object.version) != nullptr;
  }
  // Adds a copy. An unknown version becomes the current one, unless it has been removed or
  // superseded. Returns whether it did, or whether a recount has confirmed the copy.
  bool add(const ObjectInfo& object, WorkerId worker);
  // Lets `add` take this version, although its key has been removed or overwritten. Returns whether
  // it would not have.
  bool revive(const ObjectInfo& object) { return tombstones_.revive(object.key, object.version); }
  // Has the worker erase a version that is not current, and must never be.
  void reject(const ObjectInfo& object, WorkerId worker);
  // The worker's copy is gone. Returns the object if it is lost with that.
  std::optional<ObjectInfo> drop(const ObjectRef& object, WorkerId worker);
  // Returns whether the key existed, or was lost. No version below `floor` can be added then.
  bool remove(const std::string& key, std::uint64_t floor);
  void begin_upload(const ObjectRef& object);
  // The bucket has reported the object, as the result of an upload or not.
  void note_in_bucket(const ObjectInfo& object, bool ends_upload);
  [[nodiscard]] Changes take_changes() { return std::exchange(changes_, {}); }

  [[nodiscard]] std::optional<Record> find(const std::string& key) const;
  // Calls `visit` with each key's index and its record, or null. The record has only the version,
  // the size and the holders, and is valid only during that call.
  void find_each(std::span<const std::string> keys,
                 const std::function<void(std::size_t, const Record*)>& visit) const;
  [[nodiscard]] bool is_lost(const std::string& key) const { return is_lost_(key); }
  // In the order of their keys.
  [[nodiscard]] std::vector<Record> list(const std::string& after, std::size_t limit,
                                         const std::string& prefix = {}) const;
  [[nodiscard]] core::Amount totals(WorkerId worker) const;
  // With each object once.
  [[nodiscard]] core::Amount totals() const { return {bytes_, entries_.size()}; }

 private:
  struct WorkerObjects;

  struct Copy {
    WorkerObjects* holder = nullptr;
    // Where the holder lists the entry, so that dropping it needs no search.
    std::size_t position = 0;
    bool counted = true;
  };

  struct Entry {
    std::string key;
    std::uint64_t version = 0;
    std::uint64_t size = 0;
    std::optional<Duration> recompute;
    std::uint32_t copies_wanted = 1;
    BucketHistory bucket;
    std::vector<Copy> copies;

    [[nodiscard]] ObjectInfo info() const { return {key, version, size, recompute, copies_wanted}; }
    [[nodiscard]] std::vector<WorkerId> holders() const;
    [[nodiscard]] Copy* copy_on(const WorkerObjects& holder);
    [[nodiscard]] bool is_reported() const;
  };

  struct WorkerObjects {
    WorkerId worker = 0;
    bool listed = false;
    std::uint64_t bytes = 0;
    std::vector<Entry*> entries;
  };

  void attach(Entry& entry, WorkerObjects& holder);
  void detach(Entry& entry, WorkerObjects& holder);
  std::optional<ObjectInfo> drop(Entry& entry, WorkerObjects& holder);
  void retire_version(Entry& entry);
  std::optional<ObjectInfo> forget_if_lost(Entry& entry);
  // Returns whether the key was lost.
  bool end_loss(const std::string& key);
  void report(const Entry& entry);
  void erase(const Entry& entry);
  [[nodiscard]] Entry* entry_of(std::string_view key) const;
  [[nodiscard]] Entry* entry_of(std::string_view key, std::uint64_t version) const;

  Tombstones& tombstones_;
  IsLost is_lost_;
  Changes changes_;
  // The map's keys are views of those in the entries.
  boost::unordered_flat_map<std::string_view, std::unique_ptr<Entry>, std::hash<std::string_view>>
      entries_;
  KeyOrder order_;
  std::unordered_map<WorkerId, WorkerObjects> workers_;
  std::uint64_t bytes_ = 0;
};

}  // namespace sluice::server
