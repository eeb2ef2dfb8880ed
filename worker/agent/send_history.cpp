#include "worker/agent/send_history.h"

#include <algorithm>
#include <utility>

namespace sluice::worker {
namespace {

// Objects that are overwritten throughout a long hold would otherwise add entries without end.
constexpr std::size_t kMostHistoryEntries = std::size_t{1} << 24U;

std::uint32_t short_hash(const ObjectRef& object) {
  return static_cast<std::uint32_t>(std::hash<ObjectRef>()(object));
}

}  // namespace

void SendHistory::add(const std::vector<ObjectRef>& objects, const std::optional<Endpoint>& peer) {
  const auto index = static_cast<std::uint32_t>(std::ranges::find(peers_, peer) - peers_.begin());
  if (index == peers_.size()) peers_.push_back(peer);
  for (const ObjectRef& object : objects) entries_.push_back({short_hash(object), index});
  while (entries_.size() > kMostHistoryEntries) entries_.pop_front();
}

void SendHistory::move_into(Peers& peers, const std::vector<ObjectInfo>& objects) {
  if (entries_.empty()) return;
  std::unordered_map<std::uint32_t, std::uint32_t> latest;
  for (const Entry entry : entries_) latest[entry.hash] = entry.peer;
  for (const ObjectInfo& info : objects) {
    ObjectRef object = ref_of(info);
    const auto found = latest.find(short_hash(object));
    if (found == latest.end()) continue;
    if (const std::optional<Endpoint>& peer = peers_[found->second]) {
      peers[std::move(object)] = *peer;
    } else {
      peers.erase(object);
    }
  }
  *this = {};
}

}  // namespace sluice::worker
