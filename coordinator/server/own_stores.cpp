#include "coordinator/server/own_stores.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace sluice::server {
namespace {

constexpr std::size_t kMostLookups = 16'384;
constexpr std::size_t kLostKeysPerLookup = 256;
// This is longer than a lease, and shorter than a client waits for an answer.
constexpr std::chrono::seconds kLongestLookup{15};
// The core repeats a Sync after twice as long.
constexpr std::chrono::seconds kLongestConfirmation{1};

}  // namespace

void OwnStores::watch(const Session& session) {
  if (!session.has_own_store) return;
  sessions_.command(session.id, control::Watch{directory_.is_listed(session.id)});
}

void OwnStores::on(Session& session, const control::StoreChanged& changed) {
  if (!session.has_own_store) throw Error(Errc::protocol, "this worker has no store of its own");
  session.unreported = changed.unreported;
  session.invalid = changed.invalid;
  erase(session.id, changed.erased);
  add(session, changed.written);
  copies_.report_usage(session.id);
}

void OwnStores::on(const Session& session, const control::Unreadable& unreadable) {
  auto record = find_on(session.id, unreadable.object);
  if (!record) return;
  context_.post(core::CopiesReported{
      std::move(record->holders), {std::move(record->object)}, printable(unreadable.why)});
}

// The application has these objects now, so no earlier removal of their keys applies to them.
void OwnStores::add(const Session& session, const std::vector<ObjectInfo>& written) {
  const ObjectInfo* conflict = nullptr;
  std::optional<Directory::Record> other;
  for (const ObjectInfo& object : written) {
    auto record = directory_.find(object.key);
    if (!record || record->object.version < object.version) {
      if (directory_.revive(object)) bucket_.revive(object.key);
    } else if (record->object.version > object.version || record->object.size != object.size) {
      conflict = &object;
      other = std::move(record);
    }
  }
  if (conflict != nullptr && other->holders != std::vector{session.id}) {
    context_.emit(output::Log{
        LogLevel::warning,
        fmt::format("\"{}\" has version {} and {} on {}, but version {} and {} on {}; a key names "
                    "one object in the whole fleet, so only one of the two can be saved",
                    printable(conflict->key), conflict->version, format_size(conflict->size),
                    session.name, other->object.version, format_size(other->object.size),
                    sessions_.at(other->holders.front()).name)});
  }
  copies_.on_held(session.id, written);
}

// Early and spare copies exist only for the sake of another copy, so they go with the last of
// those.
void OwnStores::erase(WorkerId worker, const std::vector<ObjectRef>& erased) {
  for (const ObjectRef& object : erased) {
    if (!find_on(worker, object)) continue;
    if (context_.core().has_lasting_copy(object.key, worker)) {
      directory_.drop(object, worker);
    } else {
      directory_.remove(object.key, object.version + 1);
    }
  }
  copies_.publish();
}

std::optional<Directory::Record> OwnStores::find_on(WorkerId worker,
                                                    const ObjectRef& object) const {
  auto record = directory_.find(object.key);
  const bool is_there = record && record->object.version == object.version &&
                        std::ranges::count(record->holders, worker) > 0;
  return is_there ? std::move(record) : std::nullopt;
}

void OwnStores::find(ConnectionId asker, control::Find objects, OnFound then) {
  if (lookups_.size() >= kMostLookups) {
    throw Error(Errc::refused, "too many requests are waiting for the workers' own stores");
  }
  Lookup& lookup = *lookups_.emplace_back(std::make_shared<Lookup>(
      Lookup{asker, std::move(objects), std::move(then), context_.now() + kLongestLookup}));
  for (const auto& [id, session] : sessions_.all()) {
    if (session.has_own_store) lookup.silent.insert(id);
  }
}

void OwnStores::confirm_copies(WorkerId leaver, const std::function<void()>& then) {
  Lookup lookup{.then = [then](const auto& /*failure*/) { then(); },
                .give_up_at = context_.now() + kLongestConfirmation};
  for (const auto& [id, session] : sessions_.all()) {
    if (session.has_own_store && session.live() && id != leaver &&
        directory_.totals(id).objects > 0) {
      lookup.silent.insert(id);
    }
  }
  if (lookup.silent.empty()) return then();
  lookups_.push_back(std::make_shared<Lookup>(std::move(lookup)));
}

void OwnStores::seek_lost_keys() {
  if (!any() || is_seeking_ || lookups_.size() >= kMostLookups) return;
  control::Find lost;
  for (ObjectInfo& object : context_.core().lost_objects(next_lost_, kLostKeysPerLookup)) {
    lost.keys.push_back(std::move(object.key));
  }
  next_lost_ = lost.keys.size() < kLostKeysPerLookup ? 0 : next_lost_ + kLostKeysPerLookup;
  if (lost.keys.empty()) return;
  is_seeking_ = true;
  find(0, std::move(lost), [this](const auto& /*failure*/) { is_seeking_ = false; });
}

void OwnStores::forget(ConnectionId asker) {
  lookups_.remove_if([&](const auto& lookup) { return lookup->asker == asker; });
}

void OwnStores::run() {
  for (auto next = lookups_.begin(); next != lookups_.end();) {
    const std::shared_ptr<Lookup> lookup = *next;
    std::erase_if(lookup->silent, [&](WorkerId id) { return sessions_.find(id) == nullptr; });
    if (!lookup->silent.empty() && context_.now() < lookup->give_up_at) {
      ask(lookup);
      ++next;
      continue;
    }
    next = lookups_.erase(next);
    std::optional<control::Failure> failure;
    if (!lookup->silent.empty()) {
      failure = {Errc::unreachable, fmt::format("the store of worker {} has not answered within {}",
                                                sessions_.at(*lookup->silent.begin()).name,
                                                format_duration(kLongestLookup))};
    }
    lookup->then(failure);
  }
}

// A worker whose connection ends is asked again once it has resumed.
void OwnStores::ask(const std::shared_ptr<Lookup>& lookup) {
  for (const WorkerId id : lookup->silent) {
    Session& session = *sessions_.find(id);
    if (!session.live() || !lookup->asked.insert(id).second) continue;
    sessions_.tell(session, lookup->objects);
    sessions_.sync(session, [weak = std::weak_ptr(lookup), id](bool confirmed) {
      if (const auto open = weak.lock()) (confirmed ? open->silent : open->asked).erase(id);
    });
  }
}

}  // namespace sluice::server
