#include "coordinator/server/directory/tombstones.h"

#include <xxhash.h>

namespace sluice::server {
namespace {

Tombstones::Digest digest_of(std::string_view key) {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return {hash.high64, hash.low64};
}

}  // namespace

void Tombstones::add(std::string_view key, std::uint64_t floor) { add(digest_of(key), floor); }

void Tombstones::add(const Digest& key, std::uint64_t floor) {
  const auto [position, is_new] = floors_.try_emplace(key);
  if (!is_new) {
    if (position->second->first >= floor) return;
    by_age_.erase(position->second);
  }
  // A new floor is nearly always the highest.
  position->second = by_age_.emplace_hint(by_age_.end(), floor, key);
  if (watcher_) watcher_(key, floor);
  if (floors_.size() > kKeys) forget(by_age_.begin()->second);
}

bool Tombstones::revive(std::string_view key, std::uint64_t version) {
  if (!is_dead(key, version)) return false;
  forget(digest_of(key));
  return true;
}

void Tombstones::forget(Digest key) {
  by_age_.erase(floors_.at(key));
  floors_.erase(key);
  if (watcher_) watcher_(key, std::nullopt);
}

bool Tombstones::is_dead(std::string_view key, std::uint64_t version) const {
  const auto found = floors_.find(digest_of(key));
  return found != floors_.end() && version < found->second->first;
}

}  // namespace sluice::server
