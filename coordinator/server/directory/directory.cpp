#include "coordinator/server/directory/directory.h"

#include <algorithm>
#include <utility>

namespace sluice::server {
namespace {

std::size_t hash_of(const std::string& key) { return std::hash<std::string>{}(key); }

}  // namespace

Directory::Record Directory::Entry::record() const {
  Record result{info(), {}};
  for (const Holding& holding : holdings) {
    const auto place = holding.shelf->leaving ? result.holders.end() : result.holders.begin();
    result.holders.insert(place, holding.shelf->worker);
  }
  return result;
}

bool Directory::Entry::is_on(const Shelf& shelf) const {
  return std::ranges::find(holdings, &shelf, &Holding::shelf) != holdings.end();
}

Directory::Shelf* Directory::Entry::staying_holder() const {
  Shelf* found = nullptr;
  for (const Holding& holding : holdings) {
    if (!holding.shelf->leaving && (found == nullptr || found->parking)) found = holding.shelf;
  }
  return found;
}

bool Directory::Entry::is_in_memory() const {
  const Shelf* holder = staying_holder();
  return holder != nullptr && !holder->parking;
}

void Directory::add_worker(WorkerId worker, bool parking) {
  shelves_.try_emplace(worker, Shelf{.worker = worker, .parking = parking});
}

std::uint64_t Directory::remove_worker(WorkerId worker, Changes& changes) {
  Shelf& shelf = shelves_.at(worker);
  std::uint64_t lost = 0;
  for (Entry* entry : shelf.entries) {
    std::erase_if(entry->holdings, [&](const Holding& held) { return held.shelf == &shelf; });
    list_if_unique(*entry, changes);
    if (forget_if_lost(*entry)) ++lost;
  }
  shelves_.erase(worker);
  return lost;
}

void Directory::set_leaving(WorkerId worker, bool leaving, Changes& changes) {
  Shelf& shelf = shelves_.at(worker);
  if (shelf.leaving == leaving) return;

  if (leaving) {
    shelf.leaving = true;
    for (const Entry* entry : shelf.entries) list_if_unique(*entry, changes, &shelf);
    return;
  }

  // The worker keeps what it had before its drain, and the receivers get their room back.
  for (Entry* entry : shelf.entries) {
    if (entry->holdings.size() > 1 && !entry->is_in_memory()) {
      changes.dropped.push_back(entry->ref());
    }
    while (Shelf* receiver = entry->staying_holder()) {
      take_off(*receiver, *entry, changes);
      erase_spare(*receiver, *entry, changes);
    }
  }
  shelf.leaving = false;
}

void Directory::write(ObjectInfo object, WorkerId worker, Changes& changes) {
  const auto [position, is_new] = entries_.try_emplace(std::move(object.key));
  auto& [key, entry] = *position;
  if (is_new) {
    if (lost_.erase(hash_of(key)) > 0) tombstones_.add(key, object.version);
  } else if (entry.version > object.version) {
    changes.obsolete[worker].push_back({key, object.version});
    return;
  } else {
    tombstones_.add(key, object.version);
    retire_version(entry, changes);
  }

  entry = {&key, object.version, object.size, object.recompute};
  by_version_[entry.version] = &entry;
  put_on(shelves_.at(worker), entry, changes);
  list_if_unique(entry, changes);
}

Directory::Copy Directory::add_copy(const ObjectRef& object, WorkerId worker, Changes& changes) {
  Entry* const found = entry_of(object);
  if (found == nullptr) {
    changes.obsolete[worker].push_back(object);
    return Copy::needless;
  }

  Entry& entry = *found;
  Shelf& shelf = shelves_.at(worker);
  if (!entry.is_on(shelf)) {
    const bool safe =
        shelf.leaving || shelf.parking ? entry.staying_holder() != nullptr : entry.is_in_memory();
    if (safe || shelf.erasing.contains(entry.version)) {
      erase_spare(shelf, entry, changes);
      return safe ? Copy::needless : Copy::erased;
    }
    put_on(shelf, entry, changes);
  }
  list_if_unique(entry, changes);
  return Copy::saved;
}

Directory::Copy Directory::restore(const ObjectInfo& object, WorkerId worker, Changes& changes) {
  if (!by_version_.contains(object.version) && !tombstones_.is_dead(object.key, object.version)) {
    write(object, worker, changes);
    return by_version_.contains(object.version) ? Copy::saved : Copy::needless;
  }
  return add_copy({object.key, object.version}, worker, changes);
}

bool Directory::lose_copy(const ObjectRef& object, WorkerId worker, Changes& changes) {
  Entry* const entry = entry_of(object);
  Shelf& shelf = shelves_.at(worker);
  if (entry == nullptr || !entry->is_on(shelf)) return false;
  changes.dropped.push_back(object);
  take_off(shelf, *entry, changes);
  list_if_unique(*entry, changes);
  return forget_if_lost(*entry);
}

void Directory::unpark(const ObjectRef& object, Changes& changes) {
  Entry* const entry = entry_of(object);
  if (entry == nullptr || !entry->is_in_memory()) return;
  const auto parked = std::ranges::find_if(entry->holdings, [](const Holding& held) {
    return held.shelf->parking && !held.shelf->leaving;
  });
  if (parked == entry->holdings.end()) return;
  Shelf& shelf = *parked->shelf;
  take_off(shelf, *entry, changes);
  erase_spare(shelf, *entry, changes);
}

void Directory::spare_erased(WorkerId worker, const std::vector<ObjectRef>& objects) {
  auto& erasing = shelves_.at(worker).erasing;
  for (const ObjectRef& object : objects) erasing.extract(object.version);
}

bool Directory::remove(const std::string& key, Changes& changes, std::uint64_t floor) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) {
    if (lost_.erase(hash_of(key)) == 0) return false;
    tombstones_.add(key, floor);
    return true;
  }
  tombstones_.add(key, std::max(floor, found->second.version + 1));
  retire_version(found->second, changes);
  entries_.erase(found);
  return true;
}

std::optional<Directory::Record> Directory::find(const std::string& key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  return found->second.record();
}

bool Directory::was_lost(const std::string& key) const { return lost_.contains(hash_of(key)); }

std::vector<Directory::Record> Directory::list(const std::string& after, std::size_t limit) const {
  std::vector<Record> page;
  for (auto it = entries_.upper_bound(after); it != entries_.end() && page.size() < limit; ++it) {
    page.push_back(it->second.record());
  }
  return page;
}

std::vector<ObjectInfo> Directory::unique_on(WorkerId worker) const {
  std::vector<ObjectInfo> objects;
  const Shelf& shelf = shelves_.at(worker);
  for (const Entry* entry : shelf.entries) {
    const Shelf* holder = entry->staying_holder();
    if (holder == nullptr || (holder == &shelf && shelf.parking)) objects.push_back(entry->info());
  }
  return objects;
}

Directory::Totals Directory::totals(WorkerId worker) const {
  const Shelf& shelf = shelves_.at(worker);
  return {shelf.bytes, shelf.entries.size()};
}

void Directory::put_on(Shelf& shelf, Entry& entry, Changes& changes) {
  entry.holdings.push_back({&shelf, shelf.entries.size()});
  shelf.entries.push_back(&entry);
  shelf.bytes += entry.size;
  changes.resized.insert(shelf.worker);
}

void Directory::take_off(Shelf& shelf, Entry& entry, Changes& changes) {
  const auto holding = std::ranges::find(entry.holdings, &shelf, &Holding::shelf);
  Entry* const last = shelf.entries.back();
  std::ranges::find(last->holdings, &shelf, &Holding::shelf)->position = holding->position;
  shelf.entries[holding->position] = last;
  shelf.entries.pop_back();
  entry.holdings.erase(holding);
  shelf.bytes -= entry.size;
  changes.resized.insert(shelf.worker);
}

void Directory::erase_spare(Shelf& shelf, const Entry& entry, Changes& changes) {
  shelf.erasing.insert(entry.version);
  changes.spare[shelf.worker].push_back(entry.ref());
}

void Directory::list_if_unique(const Entry& entry, Changes& changes, const Shelf* except) {
  if (entry.staying_holder() != nullptr) return;
  for (const Holding& holding : entry.holdings) {
    if (holding.shelf != except) changes.unique[holding.shelf->worker].push_back(entry.info());
  }
}

void Directory::retire_version(Entry& entry, Changes& changes) {
  if (!entry.is_in_memory()) changes.dropped.push_back(entry.ref());
  while (!entry.holdings.empty()) {
    Shelf& shelf = *entry.holdings.back().shelf;
    changes.obsolete[shelf.worker].push_back(entry.ref());
    take_off(shelf, entry, changes);
  }
  by_version_.erase(entry.version);
}

Directory::Entry* Directory::entry_of(const ObjectRef& object) {
  const auto found = by_version_.find(object.version);
  return found != by_version_.end() && *found->second->key == object.key ? found->second : nullptr;
}

bool Directory::forget_if_lost(Entry& entry) {
  if (!entry.holdings.empty()) return false;
  remember_lost(*entry.key);
  by_version_.erase(entry.version);
  entries_.erase(entries_.find(*entry.key));
  return true;
}

void Directory::remember_lost(const std::string& key) {
  lost_.insert(lost_order_.emplace_back(hash_of(key)));
  if (lost_order_.size() <= kLostKeys) return;
  lost_.erase(lost_order_.front());
  lost_order_.pop_front();
}

}  // namespace sluice::server
