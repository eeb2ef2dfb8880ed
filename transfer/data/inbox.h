#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "transfer/data/extents.h"
#include "transfer/data/messages.h"

namespace sluice::transfer {

// The room of one offered batch, which several streams fill. It commits each object as its last
// chunk is checked, and gives back the rest when it is destroyed. It does no I/O. Thread-safe.
class Arrival {
 public:
  // Reserves what fits, and adds an answer for each object to `answers`. Not for probes.
  Arrival(const Offer& offer, ObjectSink& sink, std::vector<Verdict::Answer>& answers);

  // Where the chunk goes, which is the caller's alone until `settle`. Returns nothing if another
  // copy of it has come, or is coming. Throws Errc::protocol if the batch has no such chunk.
  [[nodiscard]] std::optional<Buffers> claim(const Chunk& chunk);

  // A chunk that is not intact may be claimed again.
  void settle(const Chunk& chunk, bool intact);

  [[nodiscard]] bool has(const Chunk& chunk) const;

 private:
  enum class State : std::uint8_t { missing, arriving, stored };

  ObjectSink& sink_;
  Origin origin_;
  std::uint32_t chunk_bytes_;
  Extents extents_;  // one piece for each slot

  mutable std::mutex mutex_;
  std::vector<Slot> slots_;
  std::vector<std::uint64_t> bytes_missing_;  // for each slot
  std::vector<State> chunks_;
};

// Finds an open batch for whichever connection brings a chunk of it. Thread-safe.
class Inbox {
 public:
  // A probe's arrival is null. Returns false if the id is in use.
  [[nodiscard]] bool add(BatchId id, const std::shared_ptr<Arrival>& arrival);
  void remove(BatchId id);
  [[nodiscard]] std::optional<std::shared_ptr<Arrival>> find(BatchId id) const;

 private:
  mutable std::mutex mutex_;
  std::unordered_map<BatchId, std::shared_ptr<Arrival>> arrivals_;
};

}  // namespace sluice::transfer
