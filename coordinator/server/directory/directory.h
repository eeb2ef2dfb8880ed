#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/vocabulary.h"
#include "coordinator/server/directory/tombstones.h"

namespace sluice::server {

// Which workers hold the current version of each key. It does no I/O: what others must learn of a
// change is collected in Changes. Versions are unique across keys.
//
// Of the workers that stay, at most one holds an object in memory, and one on disk. Leavers keep
// their copies until they go, so that an object is still there to be sent again if its receiver
// dies.
class Directory {
 public:
  struct Changes {
    // Objects that no staying worker holds any more, by each leaver that does.
    std::map<WorkerId, std::vector<ObjectInfo>> unique;
    // Objects that leavers need not save any more.
    std::vector<ObjectRef> dropped;
    // Copies to erase, of versions that will never count again.
    std::map<WorkerId, std::vector<ObjectRef>> obsolete;
    // Copies to erase, of current versions. Confirm them with `spare_erased`.
    std::map<WorkerId, std::vector<ObjectRef>> spare;
    // Workers whose totals have changed.
    std::set<WorkerId> resized;
  };

  struct Totals {
    std::uint64_t bytes = 0;
    std::uint64_t objects = 0;
  };

  struct Record {
    ObjectInfo object;
    // The one that stays comes first.
    std::vector<WorkerId> holders;
  };

  enum class Copy {
    saved,     // the worker is a holder now
    needless,  // removed, superseded, or safe elsewhere
    erased,    // still needed, but an earlier order to erase it may have hit this copy
  };

  void add_worker(WorkerId worker, bool parking = false);
  // Returns how many objects are lost with it.
  std::uint64_t remove_worker(WorkerId worker, Changes& changes);
  // A new leaver's own objects are not in `changes`: ask `unique_on` for them.
  void set_leaving(WorkerId worker, bool leaving, Changes& changes);

  // Makes a newly written object the current one, unless a higher version is.
  void write(ObjectInfo object, WorkerId worker, Changes& changes);
  Copy add_copy(const ObjectRef& object, WorkerId worker, Changes& changes);
  // Like `add_copy`, for an object that may be unknown here because its holder was away. It counts
  // unless it has been removed or superseded.
  Copy restore(const ObjectInfo& object, WorkerId worker, Changes& changes);
  // The worker's copy is gone. Returns whether the object is lost with it.
  bool lose_copy(const ObjectRef& object, WorkerId worker, Changes& changes);
  // Erases the parked copy, if a worker that stays has the object in memory.
  void unpark(const ObjectRef& object, Changes& changes);
  void spare_erased(WorkerId worker, const std::vector<ObjectRef>& objects);
  // Returns whether the key existed, or was lost. No version below `floor` can be restored then.
  bool remove(const std::string& key, Changes& changes, std::uint64_t floor = 0);
  [[nodiscard]] Tombstones& tombstones() { return tombstones_; }

  [[nodiscard]] std::optional<Record> find(const std::string& key) const;
  // Whether the key went with its last holder. Only the latest kLostKeys are remembered.
  [[nodiscard]] bool was_lost(const std::string& key) const;
  // In the order of their keys.
  [[nodiscard]] std::vector<Record> list(const std::string& after, std::size_t limit) const;
  // For a parking worker that stays, what no staying worker has in memory.
  [[nodiscard]] std::vector<ObjectInfo> unique_on(WorkerId worker) const;
  [[nodiscard]] Totals totals(WorkerId worker) const;

  static constexpr std::size_t kLostKeys = 1'000'000;

 private:
  struct Shelf;

  struct Holding {
    Shelf* shelf = nullptr;
    // Where the shelf lists the entry, so that taking it off needs no search.
    std::size_t position = 0;
  };

  struct Entry {
    const std::string* key = nullptr;
    std::uint64_t version = 0;
    std::uint64_t size = 0;
    std::optional<Duration> recompute;
    std::vector<Holding> holdings;

    [[nodiscard]] ObjectRef ref() const { return {*key, version}; }
    [[nodiscard]] ObjectInfo info() const { return {*key, version, size, recompute}; }
    [[nodiscard]] Record record() const;
    [[nodiscard]] bool is_on(const Shelf& shelf) const;
    // One with the object in memory, if there is one.
    [[nodiscard]] Shelf* staying_holder() const;
    [[nodiscard]] bool is_in_memory() const;
  };

  // What one worker holds.
  struct Shelf {
    WorkerId worker = 0;
    bool leaving = false;
    bool parking = false;
    std::uint64_t bytes = 0;
    std::vector<Entry*> entries;
    // The versions of spare copies whose erasure is not confirmed yet.
    std::unordered_multiset<std::uint64_t> erasing;
  };

  static void put_on(Shelf& shelf, Entry& entry, Changes& changes);
  static void take_off(Shelf& shelf, Entry& entry, Changes& changes);
  static void erase_spare(Shelf& shelf, const Entry& entry, Changes& changes);
  static void list_if_unique(const Entry& entry, Changes& changes, const Shelf* except = nullptr);
  void retire_version(Entry& entry, Changes& changes);
  Entry* entry_of(const ObjectRef& object);
  bool forget_if_lost(Entry& entry);
  void remember_lost(const std::string& key);

  Tombstones tombstones_;
  std::map<std::string, Entry> entries_;
  // A drain commits its copies through this index, without comparing keys down a tree.
  std::unordered_map<std::uint64_t, Entry*> by_version_;
  std::unordered_map<WorkerId, Shelf> shelves_;
  // Hashes, so that the bound on their number is one on memory too.
  std::unordered_set<std::size_t> lost_;
  std::deque<std::size_t> lost_order_;
};

}  // namespace sluice::server
