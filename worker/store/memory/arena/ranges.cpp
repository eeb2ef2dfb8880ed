#include "worker/store/memory/arena/ranges.h"

#include <algorithm>
#include <iterator>

namespace sluice::worker {

void Ranges::add(Range range) {
  for (auto next = reaching(range.begin); next != ends_.end() && next->first <= range.end;) {
    range = {std::min(range.begin, next->first), std::max(range.end, next->second)};
    next = erase(next);
  }
  insert(range);
}

void Ranges::remove(Range range) {
  if (range.size() == 0) return;
  for (auto next = reaching(range.begin + 1); next != ends_.end() && next->first < range.end;) {
    const Range found{next->first, next->second};
    next = erase(next);
    insert({found.begin, range.begin});
    insert({range.end, found.end});
  }
}

std::optional<Range> Ranges::containing(std::size_t offset) const {
  const auto found = reaching(offset + 1);
  if (found == ends_.end() || found->first > offset) return std::nullopt;
  return Range{found->first, found->second};
}

std::optional<Range> Ranges::best_fit(std::size_t size) const {
  const auto found = sizes_.lower_bound({size, 0});
  if (found == sizes_.end()) return std::nullopt;
  return Range{found->second, found->second + found->first};
}

std::optional<Range> Ranges::largest() const {
  return sizes_.empty() ? std::nullopt : best_fit(sizes_.rbegin()->first);
}

Ranges::Ends::const_iterator Ranges::reaching(std::size_t offset) const {
  const auto after = ends_.upper_bound(offset);
  return after != ends_.begin() && std::prev(after)->second >= offset ? std::prev(after) : after;
}

void Ranges::insert(Range range) {
  if (range.begin >= range.end) return;
  ends_.emplace(range.begin, range.end);
  sizes_.emplace(range.size(), range.begin);
  total_ += range.size();
}

Ranges::Ends::const_iterator Ranges::erase(Ends::const_iterator position) {
  const auto [begin, end] = *position;
  sizes_.erase({end - begin, begin});
  total_ -= end - begin;
  return ends_.erase(position);
}

}  // namespace sluice::worker
