#include "worker/store/bucket/index.h"

#include <algorithm>
#include <utility>

namespace sluice::bucket {

void Index::add(const std::string& name, std::vector<IndexEntry> entries,
                std::span<const std::uint64_t> erased) {
  const auto position = segments_.emplace(name, Segment{std::move(entries)}).first;
  Segment& segment = position->second;
  segment.has_list = !erased.empty();
  for (const std::uint64_t i : erased) {
    if (i < segment.entries.size()) segment.erased.insert(i);
  }
  for (std::uint64_t i = 0; i < segment.entries.size(); ++i) {
    const ObjectInfo& object = segment.entries[i].object;
    if (segment.erased.contains(i)) continue;
    if (!is_dead(object) && places_.try_emplace(ref_of(object), position, i).second) continue;
    segment.erased.insert(i);
    changed_.insert(name);
  }
  if (segment.erased.size() == segment.entries.size()) changed_.insert(name);
}

bool Index::erase(const ObjectRef& object) {
  const Place* place = place_of(object);
  if (place == nullptr) return false;
  place->segment->second.erased.insert(place->position);
  changed_.insert(place->segment->first);
  places_.erase(object);
  return true;
}

std::vector<ObjectRef> Index::forget(const std::string& name) {
  std::vector<ObjectRef> left;
  for (ParkedObject& parked : list(name)) {
    left.push_back({std::move(parked.object.key), parked.object.version});
    places_.erase(left.back());
  }
  changed_.erase(name);
  segments_.erase(name);
  return left;
}

void Index::add_tombstone(const std::string& digest, std::uint64_t floor, TimePoint now) {
  if (floor == 0) {
    tombstones_.erase(digest);
    return;
  }
  Tombstone& tombstone = tombstones_[digest];
  tombstone = {std::max(tombstone.floor, floor), now};
  if (tombstones_.size() <= kMostTombstones) return;
  tombstones_.erase(
      std::ranges::min_element(tombstones_, {}, [](const auto& one) { return one.second.floor; }));
}

bool Index::forget_tombstones_before(TimePoint time) {
  return std::erase_if(tombstones_, [&](const auto& one) { return one.second.added_at < time; }) >
         0;
}

Tombstones Index::tombstones() const {
  Tombstones floors;
  for (const auto& [digest, tombstone] : tombstones_) floors[digest] = tombstone.floor;
  return floors;
}

std::vector<Index::Change> Index::take_changes() {
  std::vector<Change> changes;
  for (const std::string& name : std::exchange(changed_, {})) {
    const auto found = segments_.find(name);
    if (found == segments_.end()) continue;
    Segment& segment = found->second;
    const bool is_empty = segment.erased.size() == segment.entries.size();
    segment.has_list |= !is_empty;
    changes.push_back(
        {name, is_empty, {segment.erased.begin(), segment.erased.end()}, segment.has_list});
  }
  return changes;
}

std::vector<std::string> Index::segments() const {
  std::vector<std::string> names;
  names.reserve(segments_.size());
  for (const auto& [name, segment] : segments_) names.push_back(name);
  return names;
}

std::optional<ParkedObject> Index::find(const ObjectRef& object) const {
  const Place* place = place_of(object);
  if (place == nullptr) return {};
  const IndexEntry& entry = place->entry();
  return ParkedObject{entry.object, place->segment->first, entry.offset, entry.checksum};
}

std::vector<ObjectInfo> Index::parked_of(const std::string& name) const {
  std::vector<ObjectInfo> objects;
  for (const IndexEntry& entry : segments_.at(name).entries) {
    if (place_of(ref_of(entry.object)) != nullptr) objects.push_back(entry.object);
  }
  return objects;
}

std::vector<ObjectInfo> Index::list() const {
  std::vector<ObjectInfo> objects;
  objects.reserve(places_.size());
  for (const auto& [object, place] : places_) objects.push_back(place.entry().object);
  return objects;
}

std::vector<ParkedObject> Index::list(const std::string& name) const {
  std::vector<ParkedObject> objects;
  const auto found = segments_.find(name);
  if (found == segments_.end()) return objects;
  const Segment& segment = found->second;
  for (std::uint64_t i = 0; i < segment.entries.size(); ++i) {
    const IndexEntry& entry = segment.entries[i];
    if (!segment.erased.contains(i))
      objects.push_back({entry.object, name, entry.offset, entry.checksum});
  }
  return objects;
}

const Index::Place* Index::place_of(const ObjectRef& object) const {
  const auto found = places_.find(object);
  return found == places_.end() ? nullptr : &found->second;
}

bool Index::is_dead(const ObjectInfo& object) const {
  if (tombstones_.empty()) return false;
  const auto found = tombstones_.find(digest_of(object.key));
  return found != tombstones_.end() && object.version < found->second.floor;
}

}  // namespace sluice::bucket
