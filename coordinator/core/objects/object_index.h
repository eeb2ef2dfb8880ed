#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <boost/unordered/unordered_flat_set.hpp>

#include "base/vocabulary.h"

namespace sluice::core {

using RecordId = std::uint32_t;
struct CopySet;

// One object. There may be millions, so it is kept small.
struct ObjectRecord {
  std::string key;
  std::uint64_t version = 0;
  std::uint64_t size = 0;
  CopySet* set = nullptr;
  // The Send that it is in, or 0.
  CommandId send = 0;
  // Negative if the object is irreplaceable.
  float recompute_seconds = 0;
  // Its place in the one list of its set that has it.
  std::uint32_t position = 0;
};

// As ObjectRecord keeps it.
[[nodiscard]] float recompute_seconds_of(const ObjectInfo& object);

// The records of objects, by key. It uses a deque and many small tables, because growing one large
// array or table would stall a step.
class ObjectIndex {
 public:
  ObjectIndex() : shards_(kShards) {}

  [[nodiscard]] std::optional<RecordId> find(std::string_view key) const;
  // The key must have no record yet.
  [[nodiscard]] RecordId add(const ObjectInfo& object);
  void erase(RecordId id);

  [[nodiscard]] ObjectRecord& operator[](RecordId id) { return records_[id]; }
  [[nodiscard]] const ObjectRecord& operator[](RecordId id) const { return records_[id]; }

 private:
  static constexpr std::size_t kShards = 256;

  // An entry keeps the hash beside the record's id, so that growing a table touches no record.
  struct Entry {
    RecordId record = 0;
    std::uint32_t hash = 0;
  };
  struct Lookup {
    std::string_view key;
    std::uint32_t hash = 0;
    const std::deque<ObjectRecord>* records = nullptr;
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

  std::deque<ObjectRecord> records_;
  std::deque<RecordId> free_;
  std::vector<boost::unordered_flat_set<Entry, Hash, Equal>> shards_;
};

}  // namespace sluice::core
