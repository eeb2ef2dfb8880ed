#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "worker/store/memory/index.h"
#include "worker/store/memory/log.h"

namespace sluice::worker {

// A payload that has an allocation of its own. It never moves.
class Block {
 public:
  // It is empty if the allocator has no memory.
  Block(std::shared_ptr<Allocator> allocator, std::size_t size);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  // The record must be indirect, and live.
  [[nodiscard]] static Block& of(const Record& record);
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

  // A record is plain bytes, so while it is live, its block holds this reference on its behalf.
  std::shared_ptr<Block> self;

 private:
  std::shared_ptr<Allocator> allocator_;
  std::span<std::byte> bytes_;
};

// A store's live records, and the compaction that keeps their garbage within the bound on resident
// memory. Every call needs the lock of `mutex`. Those that take the lock release it at times.
//
// The bound is 1.15 times the limit, plus a fixed amount. Payload may take the whole limit, so
// records and garbage share the rest. With a limit of 1,000 MiB in objects of 1 KiB, records and
// index take about 45 MiB and working space 6 MiB, which leaves 103 MiB for garbage. Beyond that,
// the sparsest segment's live records are copied to a head, one by one, and the segment is freed.
class Contents {
 public:
  // A record that has been copied, and for which the log awaits `end_write`.
  struct Copy {
    Log::Space space;
    const Record* record = nullptr;
  };

  Contents(std::uint64_t limit, const std::shared_ptr<Allocator>& allocator)
      : log(limit, allocator), limit_(limit) {}
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents();

  [[nodiscard]] static std::span<const std::byte> payload_of(const Record& record) {
    return record.is_indirect() ? Block::of(record).bytes() : record.value();
  }

  // Makes a record live, unless that version is here already. `block` is null unless it is
  // indirect.
  bool insert(const Record& record, const std::shared_ptr<Block>& block);
  // Returns what holds the record and its payload, to be dropped after the lock.
  [[nodiscard]] std::pair<std::shared_ptr<Segment>, std::shared_ptr<Block>> erase(
      const Record& record);
  // The caller holds the record's segment.
  [[nodiscard]] std::optional<Copy> copy(const Record& record, Log::Lock& lock);

  [[nodiscard]] std::uint64_t payload_bytes() const { return payload_bytes_; }
  // The memory that keys, headers and the index take.
  [[nodiscard]] std::uint64_t record_bytes() const;
  // Whether the records alone may take the process past the bound.
  [[nodiscard]] bool exceeds_bound() const;
  // The garbage that would not fit within the bound if payload took the whole limit.
  [[nodiscard]] std::uint64_t excess_garbage() const;

  // Compacts one segment, or waits for the thread that is doing so. It takes a segment that is more
  // than half live only for excess garbage. Returns false if there is nothing to do.
  bool compact(Log::Lock& lock);

  std::mutex mutex;
  Log log;
  Index index;

 private:
  [[nodiscard]] std::uint64_t bound() const;
  [[nodiscard]] bool evacuate(Segment& segment, Log::Lock& lock);

  std::uint64_t limit_;
  std::uint64_t payload_bytes_ = 0;
  // In payloads whose segment or block may end on a huge page that is partly unused.
  std::uint64_t large_bytes_ = 0;
  // In live records and their blocks' bookkeeping, less the payload.
  std::uint64_t header_bytes_ = 0;
  std::uint64_t blocks_ = 0;
  bool is_compacting_ = false;
  std::condition_variable compacted_;
};

}  // namespace sluice::worker
