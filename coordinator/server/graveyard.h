#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string_view>
#include <utility>

namespace sluice::server {

// Remembers removals and overwrites, so that a worker which has missed them cannot undo them when
// it returns. It keeps digests, so that the bound on their number is one on memory too.
class Graveyard {
 public:
  using Digest = std::pair<std::uint64_t, std::uint64_t>;
  struct Grave {
    Digest key;
    // Lower versions of the key are dead.
    std::uint64_t floor = 0;
  };

  // Beyond this many keys, the oldest graves are forgotten.
  static constexpr std::size_t kKeys = 1'000'000;

  void bury(std::string_view key, std::uint64_t floor);
  [[nodiscard]] bool is_dead(std::string_view key, std::uint64_t version) const;

  // For a journal. `restore` does not call `on_grave`.
  std::function<void(const Grave&)> on_grave;
  bool restore(const Grave& grave);
  [[nodiscard]] const std::map<Digest, std::uint64_t>& floors() const { return floors_; }

 private:
  std::map<Digest, std::uint64_t> floors_;
  std::set<std::pair<std::uint64_t, Digest>> by_age_;
};

}  // namespace sluice::server
