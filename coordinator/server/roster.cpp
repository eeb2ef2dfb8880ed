#include "coordinator/server/roster.h"

#include <algorithm>
#include <utility>

namespace sluice::server {
namespace {

// A stream of puts would otherwise keep the journal's disk busy.
constexpr std::chrono::milliseconds kPauseBetweenWrites{100};

}  // namespace

Roster::Roster(Context& context, Sessions& sessions, const Directory& directory,
               PersistentState& state, journal::StoredRoster stored, Duration lease)
    : context_(context),
      sessions_(sessions),
      directory_(directory),
      state_(state),
      missing_(stored.fleet.value_or(core::Amount{})),
      beats_left_(lease / Sessions::kBeatInterval + 1) {
  for (auto& [id, holdings] : stored.workers) {
    // From here on, the fleet's total has the objects of an absent worker's own store too.
    missing_ += holdings.unreported;
    holdings.counted += std::exchange(holdings.unreported, {});
    state_.put(journal::encode(id, holdings));
    absent_[id] = {holdings, holdings.is_lost ? holdings.counted : core::Amount{}};
  }
  write_fleet();
}

void Roster::resume(const Session& session) {
  const auto entry = absent_.extract(session.id);
  if (!entry) return;
  // An own store reports its objects only when they are needed again.
  if (session.has_own_store) missing_.take(entry.mapped().holdings.counted);
  must_assign_ = true;
  change(session.id);
}

// The worker's loss is written in this step, so its totals must go in this step too.
void Roster::leave(WorkerId worker) {
  changed_.erase(worker);
  if (!absent_.contains(worker)) state_.put(journal::encode(worker, journal::Holdings{}));
  write_fleet();
}

void Roster::count_found(core::Amount found) { must_assign_ |= missing_.take(found).objects > 0; }

void Roster::count_parked(const Session& parking, core::Amount found) {
  for (const bool has_same_name : {true, false}) {
    for (auto& [id, absent] : absent_) {
      journal::Holdings& held = absent.holdings;
      if (!held.parks || (held.name == parking.name) != has_same_name) continue;
      count_found(found.take(held.counted.take(found)));
    }
  }
  // Workers that drain alone upload to the bucket, and nobody gets a receipt of that.
  if (parking.bucket) count_found(found);
}

void Roster::count_sent(WorkerId sender, const std::vector<ObjectInfo>& objects) {
  const auto absent = absent_.find(sender);
  if (absent == absent_.end()) return;
  for (const ObjectInfo& object : objects) absent->second.holdings.counted.take({object.size, 1});
  must_assign_ = true;
}

void Roster::forget_losses() {
  std::erase_if(absent_, [&](const auto& entry) {
    if (!entry.second.holdings.is_lost) return false;
    missing_.take(entry.second.reported);
    state_.put(journal::encode(entry.first, journal::Holdings{}));
    return true;
  });
  write_fleet();
}

std::vector<std::string> Roster::awaited() const {
  core::Amount unexplained = missing_;
  std::vector<std::string> names;
  for (const auto& [id, absent] : absent_) {
    unexplained.take(absent.reported);
    const journal::Holdings& held = absent.holdings;
    if (!held.is_lost && held.counted.objects > 0) names.push_back(held.name);
  }
  if (unexplained.objects == 0) names.clear();
  return names;
}

void Roster::beat() {
  if (beats_left_ > 0) --beats_left_;
  if (must_assign_ && !is_waiting()) assign_losses();
  if (auto names = awaited(); names != last_awaited_) {
    context_.post(core::WorkersAwaited{last_awaited_ = std::move(names)});
  }
}

void Roster::run() {
  if (must_assign_ && beats_left_ == 0 && !is_waiting()) assign_losses();
  if (context_.now() < wake_at()) return;
  write_at_ = context_.now() + kPauseBetweenWrites;
  for (const WorkerId id : std::exchange(changed_, {})) {
    const Session* session = sessions_.find(id);
    if (session == nullptr || absent_.contains(id)) continue;
    state_.put(journal::encode(
        id, journal::Holdings{session->name,
                              directory_.totals(id),
                              {session->unreported.bytes, session->unreported.objects},
                              session->parking}));
  }
  write_fleet();
}

// A worker that is still reporting has returned in time, however much it has to report.
bool Roster::is_waiting() const {
  return std::ranges::any_of(absent_, [&](const auto& entry) {
    const Session* session = sessions_.find(entry.first);
    return (beats_left_ > 0 && !entry.second.holdings.is_lost) ||
           (session != nullptr && session->state == Session::State::resuming);
  });
}

// The losses that stand keep their shares, as far as that much is missing.
void Roster::assign_losses() {
  must_assign_ = false;
  core::Amount left = std::exchange(missing_, {});
  for (const bool is_lost : {true, false}) {
    for (auto& [id, absent] : absent_) {
      journal::Holdings& held = absent.holdings;
      if (held.is_lost != is_lost) continue;
      held.is_lost = true;
      missing_ += held.counted = left.take(held.counted);
      state_.put(journal::encode(id, held));
      if (std::exchange(absent.reported, held.counted) == held.counted) continue;
      context_.post(core::NotReturned{id, held.name, held.counted, held.parks});
    }
  }
  std::erase_if(absent_, [](const auto& entry) { return entry.second.reported.objects == 0; });
  write_fleet();
}

// A second restart must still miss what is missing now.
void Roster::write_fleet() {
  core::Amount fleet = directory_.totals();
  state_.put(journal::encode_fleet_holdings(fleet += missing_));
}

}  // namespace sluice::server
