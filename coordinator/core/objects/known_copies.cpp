#include "coordinator/core/objects/known_copies.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>
#include <utility>

#include "base/check.h"

namespace sluice::core {
namespace {

constexpr std::size_t kShards = 256;

std::uint32_t hash_of(std::string_view key) {
  return static_cast<std::uint32_t>(std::hash<std::string_view>{}(key));
}

}  // namespace

KnownCopies::KnownCopies() : index_(kShards) {}

// Sizes in a lot differ by less than a factor of 2, and recompute times per byte by less than 9%.
GroupId KnownCopies::group_of(const Record& record) {
  constexpr GroupId kSizeClasses = 65;
  const auto size_class = static_cast<GroupId>(std::bit_width(record.size));
  if (record.recompute_seconds < 0) return -1 - size_class;
  const double per_byte = record.recompute_seconds / (static_cast<double>(record.size) + 1);
  const auto worth_class = static_cast<GroupId>(8 * std::log2(1 + per_byte * 1e18));
  return worth_class * kSizeClasses + size_class;
}

KnownCopies::Shard& KnownCopies::shard(std::uint32_t hash) { return index_[hash % kShards]; }

std::optional<RecordId> KnownCopies::find(std::string_view key) {
  const Lookup lookup{key, hash_of(key), &records_};
  const Shard& entries = shard(lookup.hash);
  const auto it = entries.find(lookup);
  if (it == entries.end()) return {};
  return it->record;
}

std::optional<RecordId> KnownCopies::find(const ObjectRef& object) {
  const auto id = find(object.key);
  if (id && records_[*id].version != object.version) return {};
  return id;
}

void KnownCopies::open(WorkerId leaver, TimePoint rank) { leavers_[leaver].rank = rank; }

std::optional<KnownCopies::Settled> KnownCopies::add(WorkerId leaver, const ObjectInfo& object) {
  std::optional<Settled> superseded;
  if (const auto known = find(object.key)) {
    const Record& record = records_[*known];
    if (record.version == object.version) {
      const bool outranks = leavers_.at(leaver).rank > leavers_.at(record.sender).rank;
      add_holder(*known, leaver, outranks && record.send == 0);
    }
    if (record.version >= object.version) return {};
    superseded = erase(*known);
  }

  auto id = static_cast<RecordId>(records_.size());
  if (free_.empty()) {
    SLUICE_CHECK(records_.size() < UINT32_MAX);
    records_.emplace_back();
  } else {
    id = free_.back();
    free_.pop_back();
  }
  const double recompute = object.recompute ? std::max(0.0, to_seconds(*object.recompute)) : -1;
  records_[id] = {.key = object.key,
                  .version = object.version,
                  .size = object.size,
                  .recompute_seconds = static_cast<float>(recompute)};
  const std::uint32_t hash = hash_of(object.key);
  shard(hash).insert(Entry{id, hash});
  attach(id, leaver, 0);
  return superseded;
}

void KnownCopies::add_holder(RecordId id, WorkerId leaver, bool as_sender) {
  if (records_[id].sender == leaver) return;
  WorkerId keeps_copy = leaver;
  if (as_sender) {
    drop_copy(id, leaver);
    keeps_copy = detach(id).sender;
    attach(id, leaver, 0);
  }
  if (leavers_.at(keeps_copy).stock.copies.insert(id).second) copies_[id].push_back(keeps_copy);
}

void KnownCopies::drop_copy(RecordId id, WorkerId leaver) {
  if (leavers_.at(leaver).stock.copies.erase(id) == 0) return;
  const auto holders = copies_.find(id);
  std::erase(holders->second, leaver);
  if (holders->second.empty()) copies_.erase(holders);
}

void KnownCopies::attach(RecordId id, WorkerId sender, CommandId send) {
  Record& record = records_[id];
  UnsafeObjects& stock = leavers_.at(sender).stock;
  record.sender = sender;
  record.send = send;
  stock.bytes += record.size;
  ++stock.objects;

  std::vector<RecordId>* list = &stock.in_flight;
  if (send == 0) {
    ObjectGroup& group = stock.groups[group_of(record)];
    group.bytes += record.size;
    group.smallest = std::min(group.smallest, record.size);
    if (record.recompute_seconds >= 0) {
      group.recompute_seconds = group.recompute_seconds.value_or(0) + record.recompute_seconds;
    }
    list = &group.records;
  }
  record.position = static_cast<std::uint32_t>(list->size());
  list->push_back(id);
}

KnownCopies::Settled KnownCopies::detach(RecordId id) {
  const Record& record = records_[id];
  UnsafeObjects& stock = leavers_.at(record.sender).stock;
  stock.bytes -= record.size;
  --stock.objects;

  const auto remove_from = [&](std::vector<RecordId>& list) {
    SLUICE_CHECK(list.at(record.position) == id);
    list[record.position] = list.back();
    records_[list.back()].position = record.position;
    list.pop_back();
  };
  if (record.send != 0) {
    remove_from(stock.in_flight);
  } else {
    const auto it = stock.groups.find(group_of(record));
    ObjectGroup& group = it->second;
    remove_from(group.records);
    group.bytes -= record.size;
    if (group.recompute_seconds) *group.recompute_seconds -= record.recompute_seconds;
    if (group.records.empty()) stock.groups.erase(it);
  }
  return {record.sender, record.send, record.size};
}

KnownCopies::Settled KnownCopies::erase(RecordId id) {
  const Settled settled = detach(id);
  if (stock(settled.sender).empty()) emptied_.push_back(settled.sender);
  if (const auto holders = copies_.extract(id)) {
    for (const WorkerId holder : holders.mapped()) {
      UnsafeObjects& held = leavers_.at(holder).stock;
      held.copies.erase(id);
      if (held.empty()) emptied_.push_back(holder);
    }
  }
  const std::string key = std::move(records_[id].key);
  const std::uint32_t hash = hash_of(key);
  shard(hash).erase(Entry{id, hash});
  free_.push_back(id);
  return settled;
}

std::optional<KnownCopies::Settled> KnownCopies::settle(const ObjectRef& object) {
  const auto id = find(object);
  if (!id) return {};
  return erase(*id);
}

std::optional<KnownCopies::Settled> KnownCopies::hand_over(const ObjectRef& object,
                                                           WorkerId relay) {
  const auto id = find(object);
  if (!id || records_[*id].sender == relay) return {};
  const Record& record = records_[*id];
  const Settled settled{record.sender, record.send, record.size};
  add_holder(*id, relay, true);
  return settled;
}

bool KnownCopies::take(WorkerId leaver, GroupId group, CommandId send, BatchLimits limits,
                       Batch& batch) {
  auto& groups = leavers_.at(leaver).stock.groups;
  const auto found = groups.find(group);
  if (found == groups.end() || found->second.smallest > limits.most_bytes) return false;

  std::vector<RecordId> chosen;
  std::uint64_t bytes = 0;
  std::uint64_t smallest_passed = UINT64_MAX;
  for (const RecordId id : std::views::reverse(found->second.records)) {
    const std::uint64_t size = records_[id].size;
    if (size > limits.most_bytes - bytes) {
      if (!chosen.empty()) break;
      smallest_passed = std::min(smallest_passed, size);
      continue;
    }
    chosen.push_back(id);
    bytes += size;
    if (chosen.size() >= limits.most_objects || (bytes >= limits.enough_bytes && size > 0)) break;
  }
  // The bound was out of date. Mending it keeps the next plan from offering the same room again.
  if (chosen.empty()) found->second.smallest = smallest_passed;

  for (const RecordId id : chosen) {
    detach(id);
    attach(id, leaver, send);
    batch.objects.push_back({records_[id].key, records_[id].version});
  }
  batch.bytes += bytes;
  return !chosen.empty();
}

void KnownCopies::put_back(WorkerId leaver, CommandId send) {
  const std::vector<RecordId> in_flight = stock(leaver).in_flight;
  for (const RecordId id : in_flight) {
    if (records_[id].send != send) continue;
    detach(id);
    attach(id, leaver, 0);
  }
}

std::vector<RecordId> KnownCopies::records_of(const UnsafeObjects& stock, std::size_t limit) const {
  std::vector<RecordId> ids;
  const auto append = [&](const std::vector<RecordId>& list) {
    const auto count = static_cast<std::ptrdiff_t>(std::min(list.size(), limit - ids.size()));
    ids.insert(ids.end(), list.begin(), list.begin() + count);
  };
  for (const auto& [id, group] : stock.groups) append(group.records);
  append(stock.in_flight);
  return ids;
}

std::vector<KnownCopies::Settled> KnownCopies::close_as_safe(WorkerId leaver) {
  std::vector<RecordId> ids = records_of(stock(leaver), SIZE_MAX);
  ids.insert(ids.end(), stock(leaver).copies.begin(), stock(leaver).copies.end());
  std::vector<Settled> settled;
  settled.reserve(ids.size());
  for (const RecordId id : ids) settled.push_back(erase(id));
  leavers_.erase(leaver);
  return settled;
}

std::vector<ObjectInfo> KnownCopies::close_as_gone(WorkerId leaver) {
  const UnsafeObjects& held = stock(leaver);
  SLUICE_CHECK(held.in_flight.empty());
  std::vector<ObjectInfo> lost;
  for (const RecordId id : records_of(held, SIZE_MAX)) {
    if (const auto holders = copies_.find(id); holders != copies_.end()) {
      const auto rank = [&](WorkerId holder) { return leavers_.at(holder).rank; };
      add_holder(id, std::ranges::max(holders->second, {}, rank), true);
    } else {
      const Record& record = records_[id];
      lost.push_back({.key = record.key, .version = record.version, .size = record.size});
      erase(id);
    }
  }
  while (!held.copies.empty()) drop_copy(*held.copies.begin(), leaver);
  leavers_.erase(leaver);
  return lost;
}

std::vector<std::string> KnownCopies::keys(WorkerId leaver, std::size_t limit) const {
  std::vector<std::string> result;
  for (const RecordId id : records_of(stock(leaver), limit)) result.push_back(records_[id].key);
  return result;
}

std::vector<WorkerId> KnownCopies::take_emptied() { return std::exchange(emptied_, {}); }

}  // namespace sluice::core
