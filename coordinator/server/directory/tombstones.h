#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include <boost/unordered/unordered_flat_map.hpp>

namespace sluice::server {

// Remembers removals and overwrites, so that a worker which has missed them cannot undo them when
// it returns. It keeps digests, so that the bound on their number is one on memory too.
class Tombstones {
 public:
  using Digest = std::array<std::uint64_t, 2>;
  // Hears of each new floor, and with no floor, of a tombstone that is forgotten.
  using Watcher = std::function<void(const Digest&, std::optional<std::uint64_t>)>;

  // Beyond this many keys, the oldest tombstones are forgotten.
  static constexpr std::size_t kKeys = 1'000'000;

  // Versions of the key below `floor` are dead.
  void add(std::string_view key, std::uint64_t floor);
  void add(const Digest& key, std::uint64_t floor);
  // If this version of the key is dead, none is any more. Returns whether it was.
  bool revive(std::string_view key, std::uint64_t version);
  void watch(Watcher watcher) { watcher_ = std::move(watcher); }

  [[nodiscard]] bool is_dead(std::string_view key, std::uint64_t version) const;
  [[nodiscard]] std::uint64_t highest_floor() const {
    return by_age_.empty() ? 0 : by_age_.rbegin()->first;
  }

 private:
  using ByAge = std::set<std::pair<std::uint64_t, Digest>>;

  struct Hash {
    std::size_t operator()(const Digest& digest) const { return digest.front(); }
  };

  void forget(Digest key);

  // Each floor, with its key.
  ByAge by_age_;
  boost::unordered_flat_map<Digest, ByAge::iterator, Hash> floors_;
  Watcher watcher_;
};

}  // namespace sluice::server
