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
  const auto [position, is_new] = floors_.try_emplace(key, floor);
  if (!is_new) {
    if (position->second >= floor) return;
    by_age_.erase({std::exchange(position->second, floor), key});
  }
  by_age_.emplace(floor, key);
  if (watcher_) watcher_(key, floor);
  if (floors_.size() <= kKeys) return;

  const Digest oldest = by_age_.extract(by_age_.begin()).value().second;
  floors_.erase(oldest);
  if (watcher_) watcher_(oldest, std::nullopt);
}

void Tombstones::revive(std::string_view key, std::uint64_t version) {
  if (!is_dead(key, version)) return;
  const auto tombstone = floors_.extract(digest_of(key));
  by_age_.erase({tombstone.mapped(), tombstone.key()});
  if (watcher_) watcher_(tombstone.key(), std::nullopt);
}

bool Tombstones::is_dead(std::string_view key, std::uint64_t version) const {
  const auto found = floors_.find(digest_of(key));
  return found != floors_.end() && version < found->second;
}

}  // namespace sluice::server
