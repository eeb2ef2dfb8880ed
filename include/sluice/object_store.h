#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sluice/types.h"

namespace sluice {

// An application's own objects, which a Worker uses in place of its own store. The application
// reads, writes and erases them as it likes, without telling Sluice.
//
// A key and a version name the same bytes in the whole fleet. A key whose value never changes can
// keep version 0. Otherwise each new value needs a higher version than the key has had on any
// worker, such as the time. If a value changes its size but not its version, receivers get a
// version that is one higher; a change of the same size goes unnoticed. The versions of `put` are
// above 10^15, so do not write one key both ways on different workers. A client reads a key that
// the coordinator knows from its known holder, so a higher version that the application has written
// on another worker shows only after a Client::list or a drain.
//
// What the application writes has `is_received` false, and Sluice drops it only for Client::remove.
// `accept` may replace it with a higher version, which is then the application's too. Sluice may
// drop a copy that it has made ahead of a drain, when there is a better place or the original is
// erased. Clearing `is_received` makes such a copy the application's own. A copy that a drain has
// made final stays until it is erased or removed, as do all copies from before a restart of the
// coordinator.
//
// Sluice calls from several threads at once, and from within Task::put and Task::write, so hold no
// lock of the store during those. The bytes of a put arrive through `accept`, so they must be in
// the format that it expects.
//
// An exception is logged, and fails only what needed that call, which is tried again. The worker is
// not released while `list` fails. An object that cannot be read is reported as lost, and so is one
// whose key or version is beyond the limits, but without its key.
class ObjectStore {
 public:
  struct Totals {
    std::uint64_t bytes = 0;
    std::uint64_t objects = 0;

    bool operator==(const Totals&) const = default;
  };

  // An object's bytes, where they live.
  struct View {
    ObjectInfo object;
    // Concatenated, they are `object.size` bytes long.
    std::vector<std::span<const std::byte>> parts;
    // Keeps `parts` valid and unchanged, even if the object is replaced or erased meanwhile.
    std::shared_ptr<const void> owner;
  };

  // Memory for an object that is on its way. If the transfer fails, it is simply destroyed.
  struct Reservation {
    std::span<std::byte> bytes;
    // Keeps `bytes` valid.
    std::shared_ptr<void> owner;
  };

  virtual ~ObjectStore() = default;

  // The sums over `list`. It is called ten times a second or more, so it should not walk the store.
  [[nodiscard]] virtual Totals totals() = 0;

  // Every object, in any order. A size may be an estimate, if it stays the same for that version.
  // During a drain or under protection it is called about ten times a second, or less often if that
  // would take over a tenth of the time. Otherwise it is called for a client's request and, if
  // Sluice knows some of the objects, every 1 to 10 s and before another worker is released.
  [[nodiscard]] virtual std::vector<ObjectInfo> list() = 0;

  // Returns nothing if the key is not here.
  [[nodiscard]] virtual std::optional<View> read(const std::string& key) = 0;

  // Returns `object.size` bytes to fill, or nothing to refuse the object. It changes no object.
  // Many objects are reserved at once, so leave the memory uninitialised.
  [[nodiscard]] virtual std::optional<Reservation> reserve(const ObjectInfo& object) = 0;

  // Takes a reservation that is full and has been checked, and keeps it with the object's `version`
  // and `is_received`. If the store has that version or a higher one, it keeps what it has and
  // returns false.
  virtual bool accept(const ObjectInfo& object, Reservation reservation) = 0;

  // Erases the key if it has exactly this version.
  virtual void drop(const std::string& key, std::uint64_t version) = 0;
};

// The conformance test. It moves the objects of `filled`, which needs at least one, through `empty`
// and drops them from both. Throws Errc::invalid_argument, naming the first rule that is broken.
// It uses one thread, so it does not test the store's locks.
void check_store(ObjectStore& filled, ObjectStore& empty);

}  // namespace sluice
