#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "transfer/data/extents.h"
#include "transfer/data/messages.h"

namespace sluice::transfer {

// The room reserved for one offered batch, which several streams fill. It commits each object once
// its last chunk is checked, and frees the rest when it is destroyed. It does no I/O. Thread-safe.
class IncomingBatch {
 public:
  // Reserves what fits, and adds an answer for each object to `answers`.
  // `make_room` returns whether it has freed any.
  IncomingBatch(const Offer& offer, ObjectSink& sink, const std::function<bool()>& make_room,
                std::vector<OfferReply::Answer>& answers);

  // Returns the chunk's destination, which the caller owns until `end_chunk`. Returns nothing if
  // another copy of the chunk is stored or still arriving. The sender has abandoned a copy that is
  // still arriving, so that copy's `evict` is called. Throws Errc::protocol if the batch has no
  // such chunk.
  [[nodiscard]] std::optional<Buffers> begin_chunk(const Chunk& chunk, std::function<void()> evict);

  // Ends what `begin_chunk` began. A chunk that is not intact may be received again.
  void end_chunk(const Chunk& chunk, bool intact);

  [[nodiscard]] bool has(const Chunk& chunk) const;
  [[nodiscard]] bool is_complete() const;
  [[nodiscard]] bool is_drain() const { return origin_.kind == Origin::Kind::drain; }
  [[nodiscard]] bool is_probe() const { return is_probe_; }

 private:
  ObjectSink& sink_;
  Origin origin_;
  bool is_probe_;
  std::uint32_t chunk_bytes_;
  Extents extents_;  // one piece for each slot

  mutable std::mutex mutex_;
  std::vector<Slot> slots_;
  std::vector<std::uint64_t> bytes_missing_;  // for each slot
  std::vector<bool> stored_;                  // for each chunk
  std::map<std::uint64_t, std::function<void()>> arriving_;
};

// The open batches by id, so that any connection can find the batch of a chunk. Thread-safe.
class BatchTable {
 public:
  // The connection that has offered or resumed a batch.
  using Owner = std::uint64_t;

  // Returns false if the id is in use.
  [[nodiscard]] bool add(BatchId id, Owner owner, const std::shared_ptr<IncomingBatch>& batch);
  // Returns false if the batch is not open.
  [[nodiscard]] bool adopt(BatchId id, Owner owner);
  void remove(BatchId id);
  // Null if the batch is not open.
  [[nodiscard]] std::shared_ptr<IncomingBatch> find(BatchId id) const;

  // Called when the owner's connection ends. A drain's batch stays as an orphan, so that it can be
  // resumed. Any other batch is removed.
  void abandon(BatchId id, Owner owner);
  // Removes the orphans of one connection, or of all. Returns whether there were any.
  bool remove_orphans(std::optional<Owner> owner = {});

 private:
  struct Entry {
    Owner owner = 0;
    std::shared_ptr<IncomingBatch> batch;
  };

  // No batch may be destroyed under this lock, because its destructor calls the sink.
  mutable std::mutex mutex_;
  std::unordered_map<BatchId, Entry> batches_;
  std::map<BatchId, Owner> orphans_;
};

}  // namespace sluice::transfer
