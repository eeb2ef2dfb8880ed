#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "sluice/worker.h"
#include "transfer/data/objects.h"

namespace sluice::worker {

// A worker's objects. Thread-safe. Its payloads and slots may outlive it.
//
// It keeps the versions of a key side by side, because only the host knows which one counts. Most
// payloads lie in their records, in a log that is compacted: see Contents.
class Store final : public transfer::ObjectSource, public transfer::ObjectSink {
 public:
  // Called on the committing thread, with no lock held, once the objects can be opened. Versions
  // that were here already are reported too.
  using OnCommit = std::function<void(std::vector<ObjectInfo>, transfer::Origin)>;

  struct Totals {
    std::uint64_t bytes = 0;
    std::uint64_t objects = 0;
    // In slots that are not committed yet.
    std::uint64_t incoming_bytes = 0;

    bool operator==(const Totals&) const = default;
  };

  struct Overhead {
    // In keys, headers and the index.
    std::uint64_t bytes = 0;
    // With the payload, they are more than the bound on resident memory allows.
    bool exceeds_bound = false;
  };

  // Held and incoming bytes together never pass `limit`. A null allocator means the C++ heap.
  Store(std::uint64_t limit, const std::shared_ptr<Allocator>& allocator, OnCommit on_commit = {});

  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() override;

  [[nodiscard]] std::optional<transfer::Payload> open(const ObjectRef& object) override;
  [[nodiscard]] std::optional<transfer::Slot> reserve(const ObjectInfo& object,
                                                      transfer::Origin origin) override;
  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override;
  // The highest version of the key.
  [[nodiscard]] std::optional<LocalObject> read(const std::string& key) const;
  // Commits without calling OnCommit, and returns the objects that are here now.
  [[nodiscard]] std::vector<ObjectInfo> keep(std::vector<transfer::Slot> slots);

  // Returns whether that version was here. Its room is free at once. Its memory is freed after
  // its last reader has finished, and may have to wait for compaction.
  bool erase(const ObjectRef& object);

  // Frees some of the memory of erased objects, and returns whether to call it again. Without these
  // calls, `reserve` compacts as much as the bound on resident memory needs.
  bool compact();

  // Writes must leave this much for leavers' data, that in flight included. Drains may use it.
  // The allocator is told to expect it.
  void set_reserved(std::uint64_t bytes);

  // Every version held of the keys in one part, counting from 0, or nothing beyond the last part.
  [[nodiscard]] std::optional<std::vector<ObjectInfo>> list(std::size_t part) const;
  [[nodiscard]] Totals totals() const;
  [[nodiscard]] Overhead overhead() const;

  // The size of the largest write that would fit now.
  [[nodiscard]] std::uint64_t room_for_writes() const;

 private:
  struct State;
  class Arrival;

  std::shared_ptr<State> state_;
  OnCommit on_commit_;
};

}  // namespace sluice::worker
