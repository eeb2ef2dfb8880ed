#include "coordinator/core/objects/copy_set.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "base/check.h"
#include "base/triage.h"

namespace sluice::core {
namespace {

// Sizes in a group differ by less than a factor of 2, and recompute times per byte by less than 9%.
// Objects that keep two copies have groups of their own, since they may need a copy where their
// like do not.
GroupId group_of(const ObjectRecord& record) {
  constexpr GroupId kSizeClasses = 65;
  constexpr GroupId kKeepsTwo = 1 << 20;
  const auto size_class = static_cast<GroupId>(std::bit_width(record.size)) +
                          (record.set->key.keeps_two ? kKeepsTwo : 0);
  if (record.recompute_seconds < 0) return -1 - size_class;
  const double per_byte = record.recompute_seconds / (static_cast<double>(record.size) + 1);
  const auto worth_class = static_cast<GroupId>(8 * std::log2(1 + per_byte * 1e18));
  return worth_class * kSizeClasses + size_class;
}

}  // namespace

double ObjectGroup::worth() const {
  return sluice::worth(recompute_seconds, static_cast<double>(bytes));
}

bool CopySet::is_safe() const { return std::ranges::any_of(holders, &Location::stays); }

bool CopySet::is_early_on(const Location& holder) const {
  return std::ranges::binary_search(key.early, holder.id);
}

const Location* CopySet::copier() const {
  if (key.early.empty() || immovable() || !is_safe()) return nullptr;
  const auto is_final = [&](const Location* one) { return one->stays() && !is_early_on(*one); };
  const auto it = std::ranges::find_if(holders, [&](const Location* one) {
    return one->leaving && !one->suspect() && !is_early_on(*one);
  });
  return it == holders.end() || std::ranges::any_of(holders, is_final) ? nullptr : *it;
}

const Location* CopySet::mover() const {
  const Location* leaver = copier();
  if (leaver == nullptr) return nullptr;
  const auto is_new = [&](const Location* one) {
    return one->stays() && one->joined_at > leaver->new_after;
  };
  return std::ranges::any_of(holders, is_new) ? nullptr : leaver;
}

// A leaver that has only an early copy leaves the sending to the one that made it.
const Location* CopySet::sender() const {
  if (immovable()) return nullptr;
  const auto fitness = [this](const Location* one) {
    return std::tuple(one->stays(), !one->suspect(), !is_early_on(*one), one->rank);
  };
  const Location* best = nullptr;
  for (const Location* holder : holders) {
    if (holder->stays() && !holder->parking) return nullptr;
    if (!holder->stays() && !holder->leaving) continue;
    if (best == nullptr || fitness(holder) > fitness(best)) best = holder;
  }
  return best;
}

// A copy on a suspect worker is not safe, so the object is sent again, but it is not lost either.
bool CopySet::is_unsaved_on(const Location& leaver, bool gone) const {
  if (std::ranges::any_of(holders, &Location::may_stay)) return false;
  return immovable() || (gone ? holders.size() == 1 : sender() == &leaver);
}

// A worker whose drain was cancelled keeps what it had, and its receivers get their room back. A
// worker that returns does not, since it may have missed a notice for its machine. A copy in an own
// store may be a replica that its application is about to erase.
const Location* CopySet::best_holder_but(const Location* excluded) const {
  const auto fitness = [&](const Location* one) {
    return std::tuple(one->stays(), one->may_stay(), !one->parking, !is_early_on(*one),
                      !one->has_own_store, one->rank, !one->may_have_missed_notice,
                      std::ranges::binary_search(key.sent_by, one->id), one->joined_at);
  };
  const Location* best = nullptr;
  for (const Location* holder : holders) {
    if (holder != excluded && (best == nullptr || fitness(holder) > fitness(best))) best = holder;
  }
  return best;
}

// Only a member can confirm that it keeps its copy, or send it.
const Location* CopySet::primary() const {
  const Location* best = best_holder_but(nullptr);
  return best->stays() && best->id != kOutsideFleet ? best : nullptr;
}

bool CopySet::has_copy_beyond(const Location& machine) const {
  return std::ranges::any_of(holders, [&](const Location* one) {
    return one->stays() && !one->shares_machine_with(machine);
  });
}

bool CopySet::may_drop(const Location& holder, const Options& options) const {
  return (options.single_copy && !holder.has_own_store) || holder.parking || is_early_on(holder);
}

const Location* CopySet::spare(const Options& options) const {
  if (holders.size() < 2 || (options.policy.protect == Protect::off && !key.keeps_two)) {
    return nullptr;
  }
  const Location* const first = primary();
  if (first == nullptr) return nullptr;
  const auto rank = [&](const Location* one) {
    return std::tuple(one->risk_beside(*first), may_drop(*one, options));
  };
  const Location* best = nullptr;
  for (const Location* holder : holders) {
    if (!holder->stays() || holder->shares_machine_with(*first)) continue;
    if (best == nullptr || rank(holder) < rank(best)) best = holder;
  }
  return best;
}

bool CopySet::gives_way_on(const Location& holder, const Options& options) const {
  return !key.keeps_two && spare(options) == &holder;
}

std::vector<const Location*> CopySet::surplus(const Options& options) const {
  std::vector<const Location*> needless;
  if (std::ranges::count_if(holders, &Location::stays) < 2) return needless;
  const Location* const first = primary();
  if (first == nullptr) return needless;
  const Location* const second = spare(options);
  for (const Location* holder : holders) {
    if (holder != first && holder != second && holder->stays() && may_drop(*holder, options)) {
      needless.push_back(holder);
    }
  }
  return needless;
}

void CopySet::attach(ObjectIndex& index, RecordId id) {
  ObjectRecord& record = index[id];
  record.set = this;
  bytes += record.size;
  ++objects;

  std::vector<RecordId>* list = &in_flight;
  if (record.send == 0) {
    ObjectGroup& group = waiting[group_of(record)];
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

void CopySet::detach(ObjectIndex& index, RecordId id) {
  const ObjectRecord& record = index[id];
  bytes -= record.size;
  --objects;

  const auto remove_from = [&](std::vector<RecordId>& list) {
    SLUICE_CHECK(list.at(record.position) == id);
    list[record.position] = list.back();
    index[list.back()].position = record.position;
    list.pop_back();
  };
  if (record.send != 0) return remove_from(in_flight);
  const auto it = waiting.find(group_of(record));
  ObjectGroup& group = it->second;
  remove_from(group.records);
  group.bytes -= record.size;
  if (group.recompute_seconds) *group.recompute_seconds -= record.recompute_seconds;
  if (group.records.empty()) waiting.erase(it);
}

std::vector<RecordId> CopySet::records(std::size_t limit) const {
  std::vector<RecordId> ids;
  const auto append = [&](const std::vector<RecordId>& list) {
    const auto count = static_cast<std::ptrdiff_t>(std::min(list.size(), limit - ids.size()));
    ids.insert(ids.end(), list.begin(), list.begin() + count);
  };
  for (const auto& [id, group] : waiting) append(group.records);
  append(in_flight);
  return ids;
}

}  // namespace sluice::core
