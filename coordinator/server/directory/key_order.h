#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::server {

// A set of keys that can be listed in order. It holds views, so a key must stay where it is until
// it has been erased.
//
// Keys are added far more often than they are listed, and a tree of them all misses the cache at
// most levels. So the tree is one of ranges, and a range's keys are sorted only for a listing.
class KeyOrder {
 public:
  static constexpr std::size_t kKeysPerRange = 256;

  // The key must not be in the set.
  void insert(std::string_view key);
  // `key` must be the view that was inserted.
  void erase(std::string_view key);

  [[nodiscard]] std::vector<std::string_view> list(std::string_view after, std::size_t limit,
                                                   std::string_view prefix) const;

 private:
  // By the lowest key that the range may have. The first is there for good.
  std::map<std::string, std::vector<std::string_view>, std::less<>> ranges_{{"", {}}};
};

}  // namespace sluice::server
