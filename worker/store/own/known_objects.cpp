#include "worker/store/own/known_objects.h"

#include <algorithm>

namespace sluice::worker {

void KnownObjects::observe_all(const std::vector<ObjectInfo>& listed, const IsWanted& is_wanted) {
  ++listings_;
  for (const ObjectInfo& found : listed) {
    const auto known = entries_.find(found.key);
    if (known == entries_.end() && !is_wanted(found.key)) continue;
    Entry& entry = known == entries_.end() ? add(found) : known->second;
    const bool has_changed =
        entry.stored_version != found.version || (entry.is_listed && entry.size != found.size);
    if (has_changed) overwrite(entry, found);
    if (entry.state == State::reported) reported_totals_.bytes += found.size - entry.size;
    entry.is_received &= found.is_received;
    entry.size = found.size;
    entry.is_listed = true;
    entry.seen_in_listing = listings_;
    if (entry.state == State::unreported && (has_changed || is_wanted(found.key))) {
      report(found.key, entry);
    }
  }
  for (auto next = entries_.begin(); next != entries_.end();) {
    next = next->second.seen_in_listing == listings_ ? std::next(next) : remove_missing(next);
  }
}

std::optional<ObjectInfo> KnownObjects::observe(const std::string& key, const ObjectInfo* found) {
  const auto known = entries_.find(key);
  if (found == nullptr) {
    if (known != entries_.end()) remove_missing(known);
    return {};
  }
  Entry& entry = known == entries_.end() ? add(*found) : known->second;
  if (entry.stored_version != found->version) overwrite(entry, *found);
  entry.is_received &= found->is_received;
  if (entry.state != State::reported) report(key, entry);
  return entry.info(key);
}

void KnownObjects::add_received(const ObjectInfo& object) {
  Entry& entry = add(object);
  entry.is_received = object.is_received;
  set_state(entry, State::reported);
}

void KnownObjects::allow_drop(const std::string& key) {
  if (const auto known = entries_.find(key); known != entries_.end())
    known->second.is_to_be_removed = true;
}

std::optional<std::uint64_t> KnownObjects::erase(const ObjectRef& object) {
  const auto known = entries_.find(object.key);
  if (known == entries_.end() || known->second.version != object.version) return {};
  Entry& entry = known->second;
  set_state(entry, State::unwanted);
  if (entry.is_received || entry.is_to_be_removed)
    return entries_.extract(known).mapped().stored_version;
  if (!std::exchange(entry.was_erased, true)) erased_once_.push_back(object.key);
  return {};
}

void KnownObjects::offer_again() {
  for (auto& [key, entry] : entries_) {
    if (entry.state == State::unwanted) entry.state = State::unreported;
  }
}

void KnownObjects::offer_again_once() {
  for (const std::string& key : std::exchange(erased_once_, {})) {
    const auto known = entries_.find(key);
    if (known != entries_.end() && known->second.state == State::unwanted) {
      known->second.state = State::unreported;
    }
  }
}

bool KnownObjects::is_own(const std::string& key) const {
  const auto known = entries_.find(key);
  return known != entries_.end() && !known->second.is_received;
}

std::optional<std::uint64_t> KnownObjects::stored_version(const ObjectRef& object) const {
  const auto known = entries_.find(object.key);
  if (known == entries_.end() || known->second.version != object.version) return {};
  return known->second.stored_version;
}

std::vector<ObjectInfo> KnownObjects::reported() const {
  std::vector<ObjectInfo> objects;
  objects.reserve(reported_totals_.objects);
  for (const auto& [key, entry] : entries_) {
    if (entry.state == State::reported) objects.push_back(entry.info(key));
  }
  return objects;
}

KnownObjects::Entry& KnownObjects::add(const ObjectInfo& found) {
  Entry& entry = entries_[found.key];
  set_state(entry, State::unreported);
  return entry = {found.version, found.version, found.size, found.recompute, found.copies};
}

void KnownObjects::overwrite(Entry& entry, const ObjectInfo& found) {
  set_state(entry, State::unreported);
  const bool has_gone_down = found.version < entry.stored_version;
  if (has_gone_down) changes_.erased.push_back({found.key, entry.version});
  const std::uint64_t version =
      has_gone_down ? found.version : std::max(found.version, entry.version + 1);
  entry = {version, found.version, found.size, found.recompute, found.copies};
}

void KnownObjects::report(const std::string& key, Entry& entry) {
  set_state(entry, State::reported);
  changes_.written.push_back(entry.info(key));
}

void KnownObjects::set_state(Entry& entry, State state) {
  if (std::exchange(entry.state, state) == State::reported) {
    reported_totals_.bytes -= entry.size;
    --reported_totals_.objects;
  }
  if (state == State::reported) {
    reported_totals_.bytes += entry.size;
    ++reported_totals_.objects;
  }
}

// An Erase may have crossed a report, so the fleet may count even a copy that seems unwanted.
KnownObjects::Entries::iterator KnownObjects::remove_missing(Entries::iterator position) {
  set_state(position->second, State::unreported);
  changes_.erased.push_back({position->first, position->second.version});
  return entries_.erase(position);
}

}  // namespace sluice::worker
