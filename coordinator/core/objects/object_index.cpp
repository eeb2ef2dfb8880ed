#include "coordinator/core/objects/object_index.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace sluice::core {
namespace {

std::uint32_t hash_of(std::string_view key) {
  return static_cast<std::uint32_t>(std::hash<std::string_view>{}(key));
}

}  // namespace

float recompute_seconds_of(const ObjectInfo& object) {
  return static_cast<float>(object.recompute ? std::max(0.0, to_seconds(*object.recompute)) : -1);
}

std::optional<RecordId> ObjectIndex::find(std::string_view key) const {
  const Lookup lookup{key, hash_of(key), &records_};
  const auto& shard = shards_[lookup.hash % kShards];
  const auto it = shard.find(lookup);
  if (it == shard.end()) return {};
  return it->record;
}

RecordId ObjectIndex::add(const ObjectInfo& object) {
  auto id = static_cast<RecordId>(records_.size());
  if (free_.empty()) {
    SLUICE_CHECK(records_.size() < UINT32_MAX);
    records_.emplace_back();
  } else {
    id = free_.back();
    free_.pop_back();
  }
  records_[id] = {.key = object.key,
                  .version = object.version,
                  .size = object.size,
                  .recompute_seconds = recompute_seconds_of(object)};
  const std::uint32_t hash = hash_of(object.key);
  shards_[hash % kShards].insert(Entry{id, hash});
  return id;
}

void ObjectIndex::erase(RecordId id) {
  const std::string key = std::move(records_[id].key);
  const std::uint32_t hash = hash_of(key);
  shards_[hash % kShards].erase(Entry{id, hash});
  free_.push_back(id);
}

}  // namespace sluice::core
