#include "coordinator/server/directory/key_order.h"

#include <algorithm>
#include <iterator>

namespace sluice::server {

void KeyOrder::insert(std::string_view key) {
  std::vector<std::string_view>& keys = std::prev(ranges_.upper_bound(key))->second;
  keys.push_back(key);
  if (keys.size() <= kKeysPerRange) return;
  const auto middle = keys.begin() + (kKeysPerRange / 2);
  std::ranges::nth_element(keys, middle);
  ranges_.try_emplace(std::string(*middle), middle, keys.end());
  keys.erase(middle, keys.end());
}

void KeyOrder::erase(std::string_view key) {
  const auto range = std::prev(ranges_.upper_bound(key));
  std::erase_if(range->second, [&](std::string_view one) { return one.data() == key.data(); });
  if (range->second.empty() && range != ranges_.begin()) ranges_.erase(range);
}

std::vector<std::string_view> KeyOrder::list(std::string_view after, std::size_t limit,
                                             std::string_view prefix) const {
  const auto is_wanted = [&](std::string_view key) {
    return key > after && key.starts_with(prefix);
  };
  std::vector<std::string_view> found;
  auto range = std::prev(ranges_.upper_bound(std::max(after, prefix)));
  do {
    std::ranges::copy_if(range->second, std::back_inserter(found), is_wanted);
    ++range;
  } while (found.size() < limit && range != ranges_.end() && range->first.starts_with(prefix));
  std::ranges::sort(found);
  found.resize(std::min(found.size(), limit));
  return found;
}

}  // namespace sluice::server
