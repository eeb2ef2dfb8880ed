#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/bucket.h"
#include "base/vocabulary.h"
#include "worker/store/bucket/format.h"

namespace sluice::bucket {

// Which objects are parked, in which segments, and what the bucket has yet to learn of their
// erasures. It does no I/O, and is not thread-safe.
class Index {
 public:
  // What must be written for one segment.
  struct Change {
    std::string segment;
    // Nothing is left in it, so it is to be deleted. Otherwise `erased` is to be written.
    bool is_empty = false;
    std::vector<std::uint64_t> erased;
    // A list of its erased objects may be in the bucket.
    bool has_list = false;
  };

  // Beyond this many, the tombstones with the lowest floors are forgotten.
  static constexpr std::size_t kMostTombstones = 10'000;

  // An object that is dead, or that another segment has already, is erased at once.
  void add(const std::string& name, std::vector<IndexEntry> entries,
           std::span<const std::uint64_t> erased);
  // Returns whether it was parked.
  bool erase(const ObjectRef& object);
  // The segment has left the bucket. Returns the objects that were still in it.
  std::vector<ObjectRef> forget(const std::string& name);

  // Later segments cannot add versions of the key below `floor`. A floor of 0 withdraws that.
  void add_tombstone(const std::string& digest, std::uint64_t floor, TimePoint now);
  // Returns whether there were any.
  bool forget_tombstones_before(TimePoint time);
  [[nodiscard]] Tombstones tombstones() const;

  // Each change must be followed by `forget` for a segment that is deleted, or by `retry`.
  [[nodiscard]] std::vector<Change> take_changes();
  void retry(const std::string& name) { changed_.insert(name); }

  [[nodiscard]] bool has_segment(const std::string& name) const { return segments_.contains(name); }
  [[nodiscard]] std::vector<std::string> segments() const;
  [[nodiscard]] std::optional<ParkedObject> find(const ObjectRef& object) const;
  // Those of the segment's objects that are parked, there or in another segment.
  [[nodiscard]] std::vector<ObjectInfo> parked_of(const std::string& name) const;
  [[nodiscard]] std::vector<ObjectInfo> list() const;
  // The objects that are read from this segment.
  [[nodiscard]] std::vector<ParkedObject> list(const std::string& name) const;

 private:
  struct Segment {
    std::vector<IndexEntry> entries;
    std::set<std::uint64_t> erased;
    bool has_list = false;
  };
  using Segments = std::map<std::string, Segment>;

  struct Place {
    Segments::iterator segment;
    std::uint64_t position = 0;

    [[nodiscard]] const IndexEntry& entry() const { return segment->second.entries[position]; }
  };

  struct Tombstone {
    std::uint64_t floor = 0;
    TimePoint added_at;
  };

  [[nodiscard]] const Place* place_of(const ObjectRef& object) const;
  [[nodiscard]] bool is_dead(const ObjectInfo& object) const;

  Segments segments_;
  std::unordered_map<ObjectRef, Place> places_;
  std::set<std::string> changed_;
  std::map<std::string, Tombstone> tombstones_;
};

}  // namespace sluice::bucket
