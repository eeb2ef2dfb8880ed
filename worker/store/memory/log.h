#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "worker/store/memory/huge_page_allocator.h"
#include "worker/store/memory/record.h"

namespace sluice::worker {

// A block of memory in which records lie end to end. No byte of it is written twice, so whoever
// holds a segment can read its records without a lock, even those that have been erased or moved.
class Segment {
 public:
  struct Source {
    std::shared_ptr<Allocator> allocator;
    // In all segments that exist, those that only readers hold included.
    std::atomic<std::size_t> bytes = 0;
  };

  // It is empty if the allocator has no memory.
  Segment(std::shared_ptr<Source> source, std::size_t size);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  [[nodiscard]] SegmentId id() const { return id_; }
  // These two need the log's lock.
  [[nodiscard]] std::span<const std::byte> records() const { return bytes_.first(used_); }
  [[nodiscard]] bool has_live_records() const { return live_ > 0; }

 private:
  friend class Log;

  std::shared_ptr<Source> source_;
  std::span<std::byte> bytes_;
  SegmentId id_ = 0;
  std::size_t used_ = 0;
  // The part of `used_` that has not been released.
  std::size_t live_ = 0;
  // The number of records that are still being written.
  std::size_t writers_ = 0;
  bool is_sealed_ = false;
};

// The segments of a store. Records are appended to a head segment until it is full, and then it is
// sealed. A released record is garbage until the last live record has left its segment. Small and
// large records have separate heads, so that compacting a segment of small ones is brief.
//
// One lock must be held for every call but `packs`. Callers hold the segment that they pass, so
// that its memory is freed after they have unlocked.
class Log {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // On huge pages, payloads up to this size share the segments of small records.
  static constexpr std::size_t kSmallPayload = std::size_t{16} << 10U;

  struct Space {
    std::shared_ptr<Segment> segment;
    std::span<std::byte> bytes;
  };

  // A null allocator means the C++ heap.
  Log(std::uint64_t limit, const std::shared_ptr<Allocator>& allocator);

  // Whether the payload belongs in its record, and not in a block of its own.
  [[nodiscard]] bool packs(const ObjectInfo& object) const;

  // Unlocks while it allocates a segment, and returns nothing if that fails. The caller writes a
  // record there, and then calls `end_write`.
  [[nodiscard]] std::optional<Space> append(std::size_t length, Lock& lock);
  [[nodiscard]] bool has_room_in_head(std::size_t length) const;
  void end_write(Segment& segment);
  void release(Segment& segment, std::size_t length);

  [[nodiscard]] const std::shared_ptr<Segment>& segment_of(const Record& record) const {
    return segments_[record.segment()];
  }

  // Returns the sparsest sealed segment that is worth compacting now, and of which at most
  // `most_live` is live, or null.
  [[nodiscard]] std::shared_ptr<Segment> sparsest(double most_live) const;
  // Seals the heads that are mostly garbage, so that an idle store can compact them too. Unlocks.
  void seal_sparse_heads(Lock& lock);

  [[nodiscard]] std::size_t live() const { return live_; }
  // In sealed segments.
  [[nodiscard]] std::size_t garbage() const { return garbage_; }
  // The most that segments grow between two checks of their garbage: for each head, its own unused
  // part, the garbage that is made while it fills, and the copy of a segment that is compacted.
  [[nodiscard]] std::size_t working_space() const {
    return 3 * (small_.segment_bytes + (large_.is_used ? large_.segment_bytes : 0));
  }

 private:
  struct Head {
    std::size_t segment_bytes = 0;
    std::shared_ptr<Segment> segment;
    bool is_used = false;
  };

  // The live share of a sealed segment, in steps, and its id.
  using Rank = std::pair<std::size_t, SegmentId>;

  [[nodiscard]] static Rank rank_of(const Segment& segment);
  [[nodiscard]] bool open(Head& head, Lock& lock);
  void seal(Head& head, Lock& lock);
  void remove(const Segment& segment);

  std::shared_ptr<Segment::Source> source_ = std::make_shared<Segment::Source>();
  HugePageAllocator* huge_pages_;
  std::size_t largest_small_payload_ = 0;
  Head small_;
  Head large_;

  // Held while a head is replaced, and taken before the caller's lock.
  std::mutex opening_;
  std::vector<std::shared_ptr<Segment>> segments_;
  std::vector<SegmentId> free_ids_;
  std::set<Rank> sealed_;
  std::size_t segment_bytes_ = 0;
  std::size_t live_ = 0;
  std::size_t garbage_ = 0;
};

}  // namespace sluice::worker
