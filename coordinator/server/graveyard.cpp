#include "coordinator/server/graveyard.h"

#include <xxhash.h>

namespace sluice::server {
namespace {

Graveyard::Digest digest_of(std::string_view key) {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return {hash.high64, hash.low64};
}

}  // namespace

void Graveyard::bury(std::string_view key, std::uint64_t floor) {
  const Grave grave{digest_of(key), floor};
  if (restore(grave) && on_grave) on_grave(grave);
}

bool Graveyard::is_dead(std::string_view key, std::uint64_t version) const {
  const auto found = floors_.find(digest_of(key));
  return found != floors_.end() && version < found->second;
}

bool Graveyard::restore(const Grave& grave) {
  const auto [position, is_new] = floors_.try_emplace(grave.key, grave.floor);
  if (!is_new) {
    if (position->second >= grave.floor) return false;
    by_age_.erase({std::exchange(position->second, grave.floor), grave.key});
  }
  by_age_.emplace(grave.floor, grave.key);
  if (floors_.size() > kKeys) floors_.erase(by_age_.extract(by_age_.begin()).value().second);
  return true;
}

}  // namespace sluice::server
