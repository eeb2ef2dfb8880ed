#include "coordinator/sim/directory.h"

#include <algorithm>
#include <charconv>

namespace sluice::sim {

ObjectId Directory::create(std::uint64_t size, std::optional<Duration> recompute) {
  objects_.push_back({.size = size, .recompute = recompute});
  return static_cast<ObjectId>(objects_.size() - 1);
}

bool Directory::add_holder(ObjectId id, std::size_t worker) {
  if (!shelves_[worker].ids.insert(id).second) return false;
  shelves_[worker].bytes += objects_[id].size;
  objects_[id].holders.push_back(static_cast<std::uint32_t>(worker));
  return true;
}

void Directory::remove_holder(ObjectId id, std::size_t worker) {
  if (shelves_[worker].ids.erase(id) == 0) return;
  shelves_[worker].bytes -= objects_[id].size;
  auto& holders = objects_[id].holders;
  holders.erase(std::ranges::find(holders, worker));
}

void Directory::supersede(ObjectId id) {
  while (!objects_[id].holders.empty()) remove_holder(id, objects_[id].holders.back());
  ++objects_[id].version;
}

bool Directory::holds(std::size_t worker, ObjectId id) const {
  const auto& holders = objects_[id].holders;
  return std::ranges::find(holders, worker) != holders.end();
}

std::vector<ObjectId> Directory::held_by(std::size_t worker) const {
  std::vector<ObjectId> ids(shelves_[worker].ids.begin(), shelves_[worker].ids.end());
  std::ranges::sort(ids);
  return ids;
}

ObjectRef Directory::ref(ObjectId id) const { return {std::to_string(id), objects_[id].version}; }

ObjectInfo Directory::info(ObjectId id) const {
  const Object& object = objects_[id];
  return {std::to_string(id), object.version, object.size, object.recompute};
}

ObjectId Directory::id_of(const ObjectRef& object) {
  ObjectId id = 0;
  std::from_chars(object.key.data(), object.key.data() + object.key.size(), id);
  return id;
}

bool Directory::is_current(const ObjectRef& object) const {
  return at(id_of(object)).version == object.version;
}

}  // namespace sluice::sim
