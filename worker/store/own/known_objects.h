#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "transfer/rpc/messages.h"

namespace sluice::worker {

// The objects of an own store that Sluice has looked at, and what has become of them since. It does
// no I/O: its owner says what the store holds. Not thread-safe.
//
// The fleet's version of an object is the store's own, with one exception. If a value changes its
// size but not its version, the fleet's version is raised, so that no copy of the earlier value can
// pass for the new one. A version that goes down is an erasure and a new object.
class KnownObjects {
 public:
  // Whether an object that has not been reported is to be.
  using IsWanted = std::function<bool(const std::string& key)>;

  struct Changes {
    std::vector<ObjectInfo> written;
    std::vector<ObjectRef> erased;
  };

  // The store's whole list, whose objects must be valid. Sizes may be estimates.
  void observe_all(const std::vector<ObjectInfo>& listed, const IsWanted& is_wanted);
  // The outcome of one read. The object is reported, and returned as the fleet knows it.
  std::optional<ObjectInfo> observe(const std::string& key, const ObjectInfo* found);
  // The store has accepted an object from the fleet.
  void add_received(const ObjectInfo& object);
  // The next `erase` of the key drops it, even if it is the application's own.
  void allow_drop(const std::string& key);
  // The fleet has no more use for the object. Returns the store's version of it if it is to be
  // dropped, which the application's own objects are not.
  [[nodiscard]] std::optional<std::uint64_t> erase(const ObjectRef& object);
  // Lets the objects that have been erased but not dropped be reported again.
  void offer_again();
  // The same, for those that have been erased only once. The fleet may have taken them for early or
  // spare copies. One that it erases again is out of date.
  void offer_again_once();

  [[nodiscard]] Changes take_changes() { return std::exchange(changes_, {}); }

  // The store's version of an object that the fleet knows by this name.
  [[nodiscard]] std::optional<std::uint64_t> stored_version(const ObjectRef& object) const;
  [[nodiscard]] bool is_own(const std::string& key) const;
  [[nodiscard]] std::vector<ObjectInfo> reported() const;
  [[nodiscard]] ObjectStore::Totals reported_totals() const { return reported_totals_; }

 private:
  enum class State {
    unreported,
    reported,
    unwanted,  // the fleet has erased it, but it is the application's own and so stays
  };

  struct Entry {
    std::uint64_t version = 0;
    std::uint64_t stored_version = 0;
    // As the store lists it, once `is_listed`.
    std::uint64_t size = 0;
    std::optional<Duration> recompute;
    std::uint32_t copies = 1;
    State state = State::unreported;
    bool is_received = false;
    bool is_to_be_removed = false;
    bool was_erased = false;
    bool is_listed = false;
    std::uint64_t seen_in_listing = 0;

    [[nodiscard]] ObjectInfo info(const std::string& key) const {
      return {key, version, size, recompute, copies};
    }
  };

  using Entries = std::unordered_map<std::string, Entry>;

  Entry& add(const ObjectInfo& found);
  void overwrite(Entry& entry, const ObjectInfo& found);
  void report(const std::string& key, Entry& entry);
  void set_state(Entry& entry, State state);
  Entries::iterator remove_missing(Entries::iterator position);

  Entries entries_;
  ObjectStore::Totals reported_totals_;
  std::vector<std::string> erased_once_;
  std::uint64_t listings_ = 0;
  Changes changes_;
};

}  // namespace sluice::worker
