#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <boost/unordered/unordered_flat_set.hpp>

#include "base/vocabulary.h"

namespace sluice::core {

using RecordId = std::uint32_t;
using GroupId = std::int32_t;

// One leaver's waiting objects of about the same size and worth. Plans are made for lots, so that
// their cost does not grow with the number of objects.
struct ObjectGroup {
  std::vector<RecordId> records;
  std::uint64_t bytes = 0;
  // No object in the lot is smaller.
  std::uint64_t smallest = UINT64_MAX;
  // Of all its objects together. Empty if they are irreplaceable.
  std::optional<double> recompute_seconds;
};

// The unique objects on one leaver.
struct UnsafeObjects {
  // Those that it is to send, waiting or in flight.
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  std::map<GroupId, ObjectGroup> groups;
  std::vector<RecordId> in_flight;
  // Those that it holds too, but that another leaver is to send.
  std::unordered_set<RecordId> copies;

  [[nodiscard]] bool empty() const { return objects == 0 && copies.empty(); }
};

// Every unique object on every leaver, once. One holder is its sender; if that one dies, the next
// takes over.
class KnownCopies {
 public:
  // Where an object stood when it stopped being its sender's concern.
  struct Settled {
    WorkerId sender = 0;
    // The Send that it was in, or 0.
    CommandId send = 0;
    std::uint64_t size = 0;
  };

  struct Batch {
    std::vector<ObjectRef> objects;
    std::uint64_t bytes = 0;
  };

  struct BatchLimits {
    // The batch ends once it has this much,
    std::uint64_t enough_bytes = 0;
    // and never has more than these.
    std::uint64_t most_bytes = 0;
    std::size_t most_objects = 0;
  };

  KnownCopies();
  KnownCopies(const KnownCopies&) = delete;
  KnownCopies& operator=(const KnownCopies&) = delete;

  // Opens a leaver's stock, or changes its rank. Of an object's holders, the highest in rank sends.
  void open(WorkerId leaver, TimePoint rank);
  [[nodiscard]] const UnsafeObjects& stock(WorkerId leaver) const {
    return leavers_.at(leaver).stock;
  }

  // Returns what became of an older version, if this one supersedes it.
  std::optional<Settled> add(WorkerId leaver, const ObjectInfo& object);

  // The object is safe or gone. Returns nothing if that version is not listed.
  std::optional<Settled> settle(const ObjectRef& object);

  // The object has arrived on another leaver, which is now to send it on.
  std::optional<Settled> hand_over(const ObjectRef& object, WorkerId relay);

  // Puts objects of one lot in flight, adding them to `batch`. Returns whether any fitted.
  bool take(WorkerId leaver, GroupId group, CommandId send, BatchLimits limits, Batch& batch);
  void put_back(WorkerId leaver, CommandId send);

  // The leaver stays after all, so all that it holds is safe.
  std::vector<Settled> close_as_safe(WorkerId leaver);
  // The leaver is gone, with none of its objects in flight. Returns those that no other one holds.
  std::vector<ObjectInfo> close_as_gone(WorkerId leaver);

  // Up to `limit` keys of the objects that the leaver is to send.
  [[nodiscard]] std::vector<std::string> keys(WorkerId leaver, std::size_t limit) const;

  // The leavers whose stock has run out since the last call.
  [[nodiscard]] std::vector<WorkerId> take_emptied();

 private:
  struct Record {
    std::string key;
    std::uint64_t version = 0;
    std::uint64_t size = 0;
    WorkerId sender = 0;
    CommandId send = 0;
    // Negative if the object is irreplaceable.
    float recompute_seconds = 0;
    // Its place in its lot, or in `in_flight`.
    std::uint32_t position = 0;
  };

  struct Leaver {
    UnsafeObjects stock;
    TimePoint rank;
  };

  // The index keeps the hash beside the record's id, so that growing it touches no record.
  struct Entry {
    RecordId record = 0;
    std::uint32_t hash = 0;
  };
  struct Lookup {
    std::string_view key;
    std::uint32_t hash = 0;
    const std::deque<Record>* records = nullptr;
  };
  struct Hash {
    using is_transparent = void;
    std::size_t operator()(const auto& item) const { return item.hash; }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(Entry a, Entry b) const { return a.record == b.record; }
    bool operator()(const Lookup& a, Entry b) const {
      return a.hash == b.hash && (*a.records)[b.record].key == a.key;
    }
  };
  using Shard = boost::unordered_flat_set<Entry, Hash, Equal>;

  [[nodiscard]] static GroupId group_of(const Record& record);
  [[nodiscard]] Shard& shard(std::uint32_t hash);
  [[nodiscard]] std::optional<RecordId> find(std::string_view key);
  [[nodiscard]] std::optional<RecordId> find(const ObjectRef& object);
  [[nodiscard]] std::vector<RecordId> records_of(const UnsafeObjects& stock,
                                                 std::size_t limit) const;
  void add_holder(RecordId id, WorkerId leaver, bool as_sender);
  void drop_copy(RecordId id, WorkerId leaver);
  void attach(RecordId id, WorkerId sender, CommandId send);
  Settled detach(RecordId id);
  Settled erase(RecordId id);

  // A deque and many shards, because growing one large array or table would stall a step.
  std::deque<Record> records_;
  std::deque<RecordId> free_;
  std::vector<Shard> index_;
  std::unordered_map<RecordId, std::vector<WorkerId>> copies_;
  std::unordered_map<WorkerId, Leaver> leavers_;
  std::vector<WorkerId> emptied_;
};

}  // namespace sluice::core
