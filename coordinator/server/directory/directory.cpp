#include "coordinator/server/directory/directory.h"

#include <algorithm>
#include <utility>

namespace sluice::server {

std::vector<WorkerId> Directory::Entry::holders() const {
  std::vector<WorkerId> ids;
  ids.reserve(copies.size());
  for (const Copy& copy : copies) ids.push_back(copy.holder->worker);
  return ids;
}

Directory::Copy* Directory::Entry::copy_on(const WorkerObjects& holder) {
  const auto it = std::ranges::find(copies, &holder, &Copy::holder);
  return it == copies.end() ? nullptr : &*it;
}

bool Directory::Entry::is_reported() const {
  return copies.size() > 1 ||
         (copies.size() == 1 && (copies_wanted > 1 || copies.front().holder->listed));
}

std::vector<ObjectInfo> Directory::remove_worker(WorkerId worker) {
  const WorkerObjects& holder = workers_.at(worker);
  std::vector<ObjectInfo> lost;
  for (Entry* entry : holder.entries) {
    std::erase_if(entry->copies, [&](const Copy& copy) { return copy.holder == &holder; });
    if (auto object = forget_if_lost(*entry)) lost.push_back(std::move(*object));
  }
  workers_.erase(worker);
  return lost;
}

void Directory::set_listed(WorkerId worker, bool listed) {
  WorkerObjects& holder = workers_.at(worker);
  holder.listed = listed;
  if (!listed) return;
  for (const Entry* entry : holder.entries) {
    report(*entry);
    changes_.gained[worker].push_back(entry->info());
  }
}

void Directory::begin_recount(WorkerId worker) {
  const WorkerObjects& holder = workers_.at(worker);
  for (Entry* entry : holder.entries) entry->copy_on(holder)->counted = false;
}

std::vector<ObjectInfo> Directory::end_recount(WorkerId worker) {
  std::vector<ObjectInfo> lost;
  WorkerObjects& holder = workers_.at(worker);
  for (Entry* entry : std::vector(holder.entries)) {
    if (entry->copy_on(holder)->counted) continue;
    if (auto object = drop(*entry, holder)) lost.push_back(std::move(*object));
  }
  return lost;
}

bool Directory::add(const ObjectInfo& object, WorkerId worker) {
  WorkerObjects& holder = workers_.at(worker);
  Entry* entry = entry_of(object.key);
  if (entry != nullptr && entry->version == object.version) {
    // A parking folder and a worker of the first release do not keep this.
    if (object.copies > entry->copies_wanted) {
      entry->copies_wanted = object.copies;
      report(*entry);
    }
    if (Copy* copy = entry->copy_on(holder)) return !std::exchange(copy->counted, true);
    attach(*entry, holder);
    return false;
  }

  const bool is_superseded = entry != nullptr && entry->version > object.version;
  // An older version must not come back if the newer one is lost.
  if (is_superseded) tombstones_.add(object.key, entry->version);
  if (is_superseded || tombstones_.is_dead(object.key, object.version)) {
    reject(object, worker);
    return false;
  }
  if (entry != nullptr || end_loss(object.key)) {
    tombstones_.add(object.key, object.version);
  }
  if (entry != nullptr) {
    retire_version(*entry);
  } else {
    auto added = std::make_unique<Entry>(Entry{object.key});
    entry = added.get();
    entries_.emplace(entry->key, std::move(added));
    order_.insert(entry->key);
  }
  entry->version = object.version;
  bytes_ += object.size - std::exchange(entry->size, object.size);
  entry->recompute = object.recompute;
  entry->copies_wanted = object.copies;
  entry->bucket = {};
  attach(*entry, holder);
  return true;
}

void Directory::reject(const ObjectInfo& object, WorkerId worker) {
  changes_.obsolete[worker].push_back({object.key, object.version});
}

std::optional<ObjectInfo> Directory::drop(const ObjectRef& object, WorkerId worker) {
  Entry* const entry = entry_of(object.key, object.version);
  WorkerObjects& holder = workers_.at(worker);
  if (entry == nullptr || entry->copy_on(holder) == nullptr) return {};
  return drop(*entry, holder);
}

std::optional<ObjectInfo> Directory::drop(Entry& entry, WorkerObjects& holder) {
  const bool was_reported = entry.is_reported();
  detach(entry, holder);
  if (was_reported) report(entry);
  return forget_if_lost(entry);
}

bool Directory::remove(const std::string& key, std::uint64_t floor) {
  Entry* const entry = entry_of(key);
  if (entry == nullptr && !end_loss(key)) return false;
  tombstones_.add(key, floor);
  if (entry == nullptr) return true;
  retire_version(*entry);
  erase(*entry);
  return true;
}

void Directory::begin_upload(const ObjectRef& object) {
  Entry* const entry = entry_of(object.key, object.version);
  if (entry != nullptr && entry->bucket.open_uploads < UINT16_MAX) ++entry->bucket.open_uploads;
}

void Directory::note_in_bucket(const ObjectInfo& object, bool ends_upload) {
  Entry* const entry = entry_of(object.key, object.version);
  if (entry == nullptr) return;
  entry->bucket.was_in_bucket = true;
  if (ends_upload && entry->bucket.open_uploads > 0) --entry->bucket.open_uploads;
}

std::optional<Directory::Record> Directory::find(const std::string& key) const {
  const Entry* const entry = entry_of(key);
  if (entry == nullptr) return std::nullopt;
  return Record{entry->info(), entry->holders(), entry->bucket};
}

// The lookups have a loop of their own, in which the processor overlaps their cache misses.
void Directory::find_each(std::span<const std::string> keys,
                          const std::function<void(std::size_t, const Record*)>& visit) const {
  std::vector<const Entry*> entries;
  entries.reserve(keys.size());
  for (const std::string& key : keys) entries.push_back(entry_of(key));
  Record record;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const Entry* const entry = entries[i];
    if (entry != nullptr) {
      record.object.version = entry->version;
      record.object.size = entry->size;
      record.holders.clear();
      for (const Copy& copy : entry->copies) record.holders.push_back(copy.holder->worker);
    }
    visit(i, entry != nullptr ? &record : nullptr);
  }
}

std::vector<Directory::Record> Directory::list(const std::string& after, std::size_t limit,
                                               const std::string& prefix) const {
  std::vector<Record> page;
  for (const std::string_view key : order_.list(after, limit, prefix)) {
    const Entry& entry = *entries_.at(key);
    page.push_back({entry.info(), entry.holders()});
  }
  return page;
}

core::Amount Directory::totals(WorkerId worker) const {
  const WorkerObjects& holder = workers_.at(worker);
  return {holder.bytes, holder.entries.size()};
}

void Directory::attach(Entry& entry, WorkerObjects& holder) {
  entry.copies.push_back({&holder, holder.entries.size()});
  holder.entries.push_back(&entry);
  holder.bytes += entry.size;
  changes_.resized.insert(holder.worker);
  if (holder.listed) changes_.gained[holder.worker].push_back(entry.info());
  if (entry.is_reported()) report(entry);
}

void Directory::detach(Entry& entry, WorkerObjects& holder) {
  const std::size_t position = entry.copy_on(holder)->position;
  holder.entries.back()->copy_on(holder)->position = position;
  holder.entries[position] = holder.entries.back();
  holder.entries.pop_back();
  std::erase_if(entry.copies, [&](const Copy& copy) { return copy.holder == &holder; });
  holder.bytes -= entry.size;
  changes_.resized.insert(holder.worker);
}

void Directory::retire_version(Entry& entry) {
  const bool was_reported = entry.is_reported();
  while (!entry.copies.empty()) {
    WorkerObjects& holder = *entry.copies.back().holder;
    reject(entry.info(), holder.worker);
    detach(entry, holder);
  }
  if (was_reported) report(entry);
}

std::optional<ObjectInfo> Directory::forget_if_lost(Entry& entry) {
  if (!entry.copies.empty()) return {};
  ObjectInfo lost = entry.info();
  erase(entry);
  return lost;
}

bool Directory::end_loss(const std::string& key) {
  if (!is_lost(key)) return false;
  changes_.no_longer_lost.push_back(key);
  return true;
}

void Directory::erase(const Entry& entry) {
  bytes_ -= entry.size;
  order_.erase(entry.key);
  entries_.erase(entries_.find(entry.key));
}

void Directory::report(const Entry& entry) {
  std::vector<core::CopiesReported>& reports = changes_.reports;
  const auto id_of = [](const Copy& copy) { return copy.holder->worker; };
  if (reports.empty() || reports.back().objects.size() == core::kPageObjects ||
      !std::ranges::equal(reports.back().holders, entry.copies, {}, {}, id_of)) {
    reports.push_back({entry.holders()});
  }
  reports.back().objects.push_back(entry.info());
}

Directory::Entry* Directory::entry_of(std::string_view key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.get();
}

Directory::Entry* Directory::entry_of(std::string_view key, std::uint64_t version) const {
  Entry* const entry = entry_of(key);
  return entry != nullptr && entry->version == version ? entry : nullptr;
}

}  // namespace sluice::server
