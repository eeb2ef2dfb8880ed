#include "coordinator/server/reads.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "transfer/rpc/missing.h"

namespace sluice::server {

control::Location Reads::answer(const control::Locate& request) const {
  const auto record = directory_.find(request.key);
  if (!record) throw control::missing_key(request.key, directory_.is_lost(request.key));

  control::Location location{record->object.version};
  for (const Session* holder : best_first(record->holders)) {
    if (holder->address.port != 0) location.holders.push_back(holder->address);
  }
  return location;
}

control::Locations Reads::answer(const control::LocateMany& request) const {
  control::Locations locations;
  locations.items.reserve(request.keys.size());
  std::map<WorkerId, std::uint32_t> indexes;
  directory_.find_each(request.keys, [&](std::size_t i, const Directory::Record* record) {
    if (record == nullptr) return locations.items.push_back({state_of_missing(request.keys[i])});
    const std::vector<WorkerId>& holders = record->holders;
    const WorkerId best = holders.size() == 1 ? holders.front() : best_first(holders).front()->id;
    const auto [index, is_new] = indexes.try_emplace(best, indexes.size());
    if (is_new) locations.holders.push_back(sessions_.at(best).address);
    locations.items.push_back({ObjectLocation::State::stored, record->object.version,
                               record->object.size, index->second});
  });
  return locations;
}

ObjectLocation Reads::answer(const control::Describe& request) const {
  auto record = directory_.find(request.key);
  if (!record) return {state_of_missing(request.key)};
  return {ObjectLocation::State::stored, std::move(record->object), names_of(record->holders)};
}

control::Listing Reads::answer(const control::List& request) const {
  control::Listing listing;
  for (Directory::Record& record : directory_.list(request.after, request.limit, request.prefix)) {
    listing.objects.push_back({std::move(record.object), names_of(record.holders)});
  }
  return listing;
}

// A reader tries the holders in this order.
std::vector<const Session*> Reads::best_first(const std::vector<WorkerId>& holders) const {
  std::vector<const Session*> sessions;
  sessions.reserve(holders.size());
  for (const WorkerId holder : holders) sessions.push_back(&sessions_.at(holder));
  std::ranges::sort(sessions, {}, [&](const Session* one) {
    return std::tuple(!one->live(), context_.core().open_drain(one->id), one->parking, one->id);
  });
  return sessions;
}

std::vector<std::string> Reads::names_of(const std::vector<WorkerId>& holders) const {
  std::vector<std::string> names;
  for (const Session* holder : best_first(holders)) names.push_back(holder->name);
  return names;
}

ObjectLocation::State Reads::state_of_missing(const std::string& key) const {
  return directory_.is_lost(key) ? ObjectLocation::State::lost : ObjectLocation::State::absent;
}

}  // namespace sluice::server
