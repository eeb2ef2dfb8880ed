#include "coordinator/core/objects/known_copies.h"

#include <algorithm>
#include <ranges>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include "base/check.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// A new object gets no spare copy for this long, and for up to a second more.
constexpr Duration kIrreplaceableIsNewFor = 1s;
constexpr Duration kRecomputableIsNewFor = 10s;
constexpr std::uint64_t kObjectsAgedPerStep = 50'000;
constexpr std::size_t kKeysNamedPerCause = 5;

}  // namespace

void KnownCopies::list(WorkerId worker) {
  Holder& holder = holders_[worker];
  holder.listed = true;
  holder.saved_and_removed.clear();
  context_.issue(ListObjects{worker});
}

bool KnownCopies::is_listed(WorkerId worker) const {
  const auto it = holders_.find(worker);
  return it != holders_.end() && it->second.listed;
}

void KnownCopies::stop_listing(WorkerId worker) {
  if (!is_listed(worker) || context_.policy().protect != Protect::off) return;
  if (unsafe_on(worker).any_early) return;
  holders_.at(worker).listed = false;
  for (CopySet* set : std::vector(sets_on(worker))) {
    if (!matters(set->key)) erase(*set);
  }
  context_.issue(StopListing{worker});
}

KnownCopies::Changes KnownCopies::on(const CopiesReported& event) {
  CopySet::Key key{.immovable_because = event.immovable_because,
                   .immovability = event.immovability};
  for (const WorkerId id : std::set(event.holders.begin(), event.holders.end())) {
    if (id == kOutsideFleet || members_.find(id) != nullptr) key.holders.push_back(id);
  }

  Changes changes;
  // By the set that objects come from, which is null for new ones, by the receiver of their early
  // copy, or 0, and by the parts of the key that differ from one object to the next.
  std::map<std::tuple<CopySet*, WorkerId, std::optional<TimePoint>, bool>, CopySet*> successors;
  for (const ObjectInfo& object : event.objects) {
    std::optional<RecordId> id = index_.find(object.key);
    if (id && index_[*id].version > object.version) continue;
    key.keeps_two = object.copies > 1;
    key.new_until = end_of_newness(object);
    if (id) {
      const ObjectRecord& record = index_[*id];
      const CopySet::Key& before = record.set->key;
      const bool outdated = record.version < object.version || key.holders.empty();
      if (!outdated) {
        correct(*id, object, changes);
        key.new_until = std::min(key.new_until, before.new_until);
      }
      if (!outdated && before.holders == key.holders && before.keeps_two == key.keeps_two &&
          before.new_until == key.new_until && before.immovable_because == key.immovable_because &&
          before.immovability == key.immovability) {
        continue;
      }
      if (record.send != 0) changes.left_sends.push_back({record.send, record.size, outdated});
      successors.try_emplace({record.set, 0, std::nullopt, false});
      credit_senders(record, outdated ? std::vector<WorkerId>{} : key.holders);
      if (outdated) {
        record.set->detach(index_, *id);
        index_.erase(*std::exchange(id, {}));
      }
    }
    ++changes.objects;
    if (key.holders.empty()) continue;
    CopySet* const from = id ? index_[*id].set : nullptr;
    const auto early = id ? early_sends_.find(index_[*id].send) : early_sends_.end();
    const WorkerId early_on = early == early_sends_.end() ? 0 : early->second;
    CopySet*& to = successors[{from, early_on, key.new_until, key.keeps_two}];
    if (to == nullptr) to = &successor(from, key, early_on);
    move(id ? *id : index_.add(object), *to, 0);
  }

  std::set<CopySet*> touched;
  for (const auto& [from, to] : successors) touched.insert({std::get<CopySet*>(from), to});
  touched.erase(nullptr);
  for (CopySet* set : touched) {
    changes.holders.insert(set->key.holders.begin(), set->key.holders.end());
    changes.has_surplus |= !set->surplus(context_.options()).empty();
    if (set->objects == 0 || !matters(set->key)) erase(*set);
  }
  return changes;
}

void KnownCopies::forget(WorkerId worker) {
  for (CopySet* set : std::vector(sets_on(worker))) {
    CopySet::Key key = set->key;
    std::erase(key.holders, worker);
    std::erase(key.sent_by, worker);
    std::erase(key.early, worker);
    rekey(*set, std::move(key));
  }
  holders_.erase(worker);
}

void KnownCopies::unmark_early(CopySet& set, const std::vector<const Location*>& holders) {
  CopySet::Key key = set.key;
  for (const Location* holder : holders) std::erase(key.early, holder->id);
  if (key != set.key) rekey(set, std::move(key));
}

// Times are rounded up to seconds, so that objects share few sets.
std::optional<TimePoint> KnownCopies::end_of_newness(const ObjectInfo& object) const {
  if (context_.policy().protect == Protect::off || object.copies > 1) return {};
  return std::chrono::ceil<std::chrono::seconds>(
      context_.now() + (object.recompute ? kRecomputableIsNewFor : kIrreplaceableIsNewFor));
}

void KnownCopies::age() {
  for (std::uint64_t objects = 0; objects < kObjectsAgedPerStep;) {
    const auto first = sets_.lower_bound({.new_until = TimePoint::min()});
    if (first == sets_.end() || first->first.new_until > context_.now()) return;
    CopySet::Key key = first->first;
    key.new_until.reset();
    objects += first->second.objects + 1;
    rekey(first->second, std::move(key));
    context_.request_plan();
  }
}

std::optional<TimePoint> KnownCopies::next_aging() const {
  if (context_.policy().protect == Protect::off) return {};
  const auto first = sets_.lower_bound({.new_until = TimePoint::min()});
  return first == sets_.end() ? std::nullopt : first->first.new_until;
}

void KnownCopies::rekey(CopySet& set, CopySet::Key key) {
  if (matters(key)) {
    CopySet& next = set_for(std::move(key));
    for (const RecordId id : set.records()) move(id, next, index_[id].send);
  }
  erase(set);
}

const std::vector<CopySet*>& KnownCopies::sets_on(WorkerId worker) const {
  static const std::vector<CopySet*> none;
  const auto it = holders_.find(worker);
  return it == holders_.end() ? none : it->second.sets;
}

UnsafeObjects KnownCopies::unsafe_on(WorkerId worker) const {
  UnsafeObjects unsafe;
  for (const CopySet* set : sets_on(worker)) {
    if (!set->key.early.empty()) {
      unsafe.any_early = true;
      if (const Location* mover = set->mover(); mover != nullptr && mover->id == worker) {
        unsafe.any_may_move = true;
        unsafe.movable_bytes += set->bytes;
      }
    }
    if (set->is_safe() || set->key.immovability == Immovability::lost) continue;
    if (set->key.immovability == Immovability::until_forced)
      unsafe.forcible_bytes = unsafe.forcible_bytes.value_or(0) + set->bytes;
    (set->immovable() ? unsafe.any_immovable : unsafe.any_movable) = true;
    if (const Location* sender = set->sender(); sender != nullptr && sender->id == worker) {
      unsafe.bytes += set->bytes;
      unsafe.objects += set->objects;
      unsafe.any_waiting |= !set->waiting.empty();
    }
  }
  return unsafe;
}

bool KnownCopies::has_surplus_early_copy(WorkerId worker) const {
  return std::ranges::any_of(sets_on(worker), [this](const CopySet* set) {
    const auto is_early = [&](const Location* one) { return set->is_early_on(*one); };
    return !set->key.early.empty() &&
           std::ranges::any_of(set->surplus(context_.options()), is_early);
  });
}

std::uint64_t KnownCopies::yielding_bytes(const Location& worker) const {
  if (context_.policy().protect == Protect::off) return 0;
  std::uint64_t held = 0;
  for (const CopySet* set : sets_on(worker.id)) {
    if (set->gives_way_on(worker, context_.options())) held += set->bytes;
  }
  // The worker's totals may be older than the report of a copy.
  return std::min(held, worker.bytes) + worker.incoming_spares;
}

// The totals of a listed worker add nothing to its objects but the engine's own copies.
bool KnownCopies::has_lasting_copy(const std::string& key, WorkerId beside) const {
  const std::optional<RecordId> id = index_.find(key);
  if (!id) return false;
  const CopySet& set = *index_[*id].set;
  return std::ranges::any_of(set.holders, [&](const Location* one) {
    return one->id != beside && !set.is_early_on(*one);
  });
}

Exposure KnownCopies::exposure(const Location& worker) const {
  Exposure exposed{worker.id};
  Exposure unknown{worker.id, worker.bytes, worker.objects};
  for (const CopySet* set : sets_on(worker.id)) {
    unknown.bytes -= std::min(unknown.bytes, set->bytes);
    unknown.objects -= std::min(unknown.objects, set->objects);
    if (set->has_copy_beyond(worker)) continue;
    exposed.bytes += set->bytes;
    exposed.objects += set->objects;
  }
  if (is_listed(worker.id)) return exposed;
  return {worker.id, exposed.bytes + unknown.bytes, exposed.objects + unknown.objects};
}

std::uint64_t KnownCopies::safe_bytes(WorkerId worker) const {
  std::uint64_t bytes = 0;
  for (const CopySet* set : sets_on(worker)) bytes += set->is_safe() ? set->bytes : 0;
  return bytes;
}

std::uint64_t KnownCopies::distinct_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [key, set] : sets_) bytes += set.bytes;
  for (const Member* member : members_.all()) {
    std::uint64_t unknown = member->bytes;
    for (const CopySet* set : sets_on(member->id)) unknown -= std::min(unknown, set->bytes);
    bytes += unknown;
  }
  return bytes;
}

Balance KnownCopies::balance(const Location& leaver, bool gone, bool overdue) const {
  Balance balance{holders_.at(leaver.id).saved_and_removed};
  std::ptrdiff_t immovables = 0;
  for (const CopySet* set : sets_on(leaver.id)) {
    balance.known_bytes += set->bytes;
    balance.known_objects += set->objects;
    if (set->is_unsaved_on(leaver, gone)) {
      balance.unsaved.insert(
          set->immovable() ? balance.unsaved.begin() + immovables++ : balance.unsaved.end(), set);
    } else if (const Location* receiver = saved_at(*set, leaver, gone || overdue)) {
      balance.saved_bytes[receiver->name] += set->bytes;
    }
  }
  return balance;
}

std::vector<ObjectInfo> KnownCopies::objects_of(const CopySet& set, std::size_t limit) const {
  std::vector<ObjectInfo> objects;
  for (const RecordId id : set.records(limit)) objects.push_back(info(id));
  return objects;
}

std::string KnownCopies::describe_immovable(const CopySet& set) const {
  std::vector<std::string> named;
  for (const RecordId id : set.records(kKeysNamedPerCause)) named.push_back(index_[id].key);
  const std::size_t more = set.objects - named.size();
  return fmt::format("{}: {}{}", set.key.immovable_because, fmt::join(named, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

bool KnownCopies::may_take(const CopySet& set, const Batch& batch) const {
  if (std::ranges::binary_search(set.key.holders, batch.to)) return false;
  const Location* const sender = &members_.at(batch.from);
  if (batch.purpose == SendPurpose::move) return set.mover() == sender;
  if (!is_spare(batch.purpose)) return set.sender() == sender;
  if (set.primary() != sender || set.immovable() || set.key.new_until) return false;
  const Location* const spare = set.spare(context_.options());
  return batch.purpose == SendPurpose::spare ? spare == nullptr : spare != nullptr && spare->spot;
}

bool KnownCopies::take(GroupId group, BatchLimits limits, Batch& batch) {
  for (CopySet* set : sets_on(batch.from)) {
    const auto found = set->waiting.find(group);
    if (found == set->waiting.end() || found->second.smallest > limits.most_bytes) continue;
    if (!may_take(*set, batch)) continue;

    std::vector<RecordId> chosen;
    std::uint64_t bytes = 0;
    std::uint64_t smallest_passed = UINT64_MAX;
    for (const RecordId id : std::views::reverse(found->second.records)) {
      const std::uint64_t size = index_[id].size;
      if (size > limits.most_bytes - bytes) {
        if (!chosen.empty()) break;
        smallest_passed = std::min(smallest_passed, size);
        continue;
      }
      chosen.push_back(id);
      bytes += size;
      if (chosen.size() >= limits.most_objects || (bytes >= limits.enough_bytes && size > 0)) break;
    }
    if (chosen.empty()) {
      // The bound was out of date. Mending it keeps the next plan from offering the same room.
      found->second.smallest = smallest_passed;
      continue;
    }
    for (const RecordId id : chosen) {
      move(id, *set, batch.send);
      batch.objects.push_back({index_[id].key, index_[id].version});
    }
    batch.bytes += bytes;
    if (batch.purpose == SendPurpose::early_copy || is_spare(batch.purpose)) {
      early_sends_[batch.send] = batch.to;
    }
    return true;
  }
  return false;
}

void KnownCopies::end_send(WorkerId sender, CommandId send, bool has_objects) {
  early_sends_.erase(send);
  if (!has_objects) return;
  for (CopySet* set : sets_on(sender)) {
    for (const RecordId id : std::vector(set->in_flight)) {
      if (index_[id].send == send) move(id, *set, 0);
    }
  }
}

CopySet& KnownCopies::set_for(CopySet::Key key) {
  // Once the last ordinary copy is gone, an early one takes its place.
  if (key.early.size() == key.holders.size()) key.early.erase(key.early.begin());
  const auto [it, is_new] = sets_.try_emplace(key);
  CopySet& set = it->second;
  if (!is_new) return set;
  set.key = std::move(key);
  if (set.key.keeps_two) ++sets_that_keep_two_;
  for (const WorkerId id : set.key.holders) {
    set.holders.push_back(id == kOutsideFleet ? &outside_ : &members_.at(id));
    if (id != kOutsideFleet) holders_[id].sets.push_back(&set);
  }
  return set;
}

// The set for objects of `from` that have the holders of `key` now.
CopySet& KnownCopies::successor(const CopySet* from, CopySet::Key key, WorkerId early_on) {
  if (from == nullptr) return set_for(std::move(key));
  std::set<WorkerId> sent_by(from->key.sent_by.begin(), from->key.sent_by.end());
  const Location* sender = from->copier() != nullptr ? from->copier() : from->sender();
  if (sender != nullptr && sender->leaving &&
      !std::ranges::includes(from->key.holders, key.holders)) {
    sent_by.insert(sender->id);
  }
  std::ranges::set_intersection(sent_by, key.holders, std::back_inserter(key.sent_by));
  std::set<WorkerId> early(from->key.early.begin(), from->key.early.end());
  early.insert(early_on);
  std::ranges::set_intersection(early, key.holders, std::back_inserter(key.early));
  return set_for(std::move(key));
}

bool KnownCopies::matters(const CopySet::Key& key) const {
  if (key.keeps_two && !key.holders.empty()) return true;
  if (context_.options().single_copy && key.holders.size() > 1) return true;
  return std::ranges::any_of(key.holders, [this](WorkerId id) { return is_listed(id); });
}

// Where the leaver has saved the set's objects, or null. An engine's own replicas are not its work.
// Any other second copy is, even if this core has not seen it appear. An early copy counts only
// once the leaver is gone.
const Location* KnownCopies::saved_at(const CopySet& set, const Location& leaver, bool gone) const {
  const Location* other = set.best_holder_but(&leaver);
  if (other != nullptr && !gone && set.is_early_on(*other)) return nullptr;
  if (other == nullptr || std::ranges::binary_search(set.key.sent_by, leaver.id)) return other;
  // Another leaver's early copy on this one is that leaver's to save.
  if (set.is_early_on(leaver)) return nullptr;
  // A spare copy was sent before the notice.
  if (set.copier() == &leaver) return other;
  return context_.options().single_copy && other->may_stay() ? other : nullptr;
}

void KnownCopies::move(RecordId id, CopySet& to, CommandId send) {
  ObjectRecord& record = index_[id];
  if (record.set != nullptr) record.set->detach(index_, id);
  record.send = send;
  to.attach(index_, id);
}

void KnownCopies::correct(RecordId id, const ObjectInfo& object, Changes& changes) {
  ObjectRecord& record = index_[id];
  const float recompute_seconds = recompute_seconds_of(object);
  if (record.size == object.size && record.recompute_seconds == recompute_seconds) return;
  CopySet& set = *record.set;
  if (record.send != 0) changes.resized.push_back({record.send, record.size, object.size});
  ++changes.objects;
  set.detach(index_, id);
  record.size = object.size;
  record.recompute_seconds = recompute_seconds;
  set.attach(index_, id);
}

// A leaver keeps the credit for an object that it has saved, when its own copy goes. An early copy
// that outlives the leaver's has become final.
void KnownCopies::credit_senders(const ObjectRecord& record,
                                 const std::vector<WorkerId>& next_holders) {
  for (const Location* holder : record.set->holders) {
    if (!holder->leaving || std::ranges::binary_search(next_holders, holder->id)) continue;
    if (record.set->is_unsaved_on(*holder, false)) continue;
    if (const Location* receiver = saved_at(*record.set, *holder, !next_holders.empty())) {
      holders_.at(holder->id).saved_and_removed[receiver->name] += record.size;
    }
  }
}

void KnownCopies::erase(CopySet& set) {
  SLUICE_CHECK(set.in_flight.empty());
  for (const RecordId id : set.records()) index_.erase(id);
  for (const WorkerId id : set.key.holders) {
    if (id != kOutsideFleet) std::erase(holders_.at(id).sets, &set);
  }
  if (set.key.keeps_two) --sets_that_keep_two_;
  sets_.erase(sets_.find(set.key));
}

}  // namespace sluice::core
