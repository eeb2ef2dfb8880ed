#include "coordinator/server/roster.h"

#include <algorithm>
#include <utility>

namespace sluice::server {
namespace {

// A stream of puts would otherwise keep the journal's disk busy.
constexpr std::chrono::milliseconds kPauseBetweenWrites{100};

}  // namespace

core::Amount Roster::Balance::positive() const {
  if (objects <= 0) return {};
  return {static_cast<std::uint64_t>(std::max<std::int64_t>(bytes, 0)),
          static_cast<std::uint64_t>(objects)};
}

Roster::Roster(Context& context, Sessions& sessions, const Directory& directory,
               PersistentState& state, journal::StoredRoster stored, Duration lease)
    : context_(context),
      sessions_(sessions),
      directory_(directory),
      state_(state),
      absent_(std::move(stored.workers)),
      beats_left_(lease / Sessions::kBeatInterval + 1) {
  unfound_.add(stored.fleet.value_or(core::Amount{}), 1);
  write_fleet();
}

void Roster::resume(const Session& session) {
  const auto entry = absent_.extract(session.id);
  if (!entry) return;
  // An own store reports its objects only when they are needed again.
  if (session.has_own_store) unfound_.add(entry.mapped().in_directory, -1);
  change(session.id);
}

// The worker's loss is written in this step, so its totals must go in this step too.
void Roster::leave(WorkerId worker) {
  changed_.erase(worker);
  if (!absent_.contains(worker)) state_.put(journal::encode(worker, journal::Holdings{}));
  write_fleet();
}

void Roster::count_found(Directory::Totals before) {
  unfound_.add(before, 1);
  unfound_.add(directory_.totals(), -1);
}

void Roster::beat() {
  if (absent_.empty() || --beats_left_ > 0) return;
  const auto is_reporting = [&](const auto& entry) {
    const Session* session = sessions_.find(entry.first);
    return session != nullptr && session->state == Session::State::resuming;
  };
  if (std::ranges::any_of(absent_, is_reporting)) return;
  core::Amount left = missing();
  for (auto& [id, worker] : std::exchange(absent_, {})) {
    core::Amount held = worker.in_directory;
    held += worker.unreported;
    const core::Amount share{std::min(left.bytes, held.bytes),
                             std::min(left.objects, held.objects)};
    left = {left.bytes - share.bytes, left.objects - share.objects};
    if (share.objects > 0) context_.post(core::NotReturned{id, std::move(worker.name), share});
    state_.put(journal::encode(id, journal::Holdings{}));
  }
  write_fleet();
}

void Roster::run() {
  if (context_.now() < wake_at()) return;
  write_at_ = context_.now() + kPauseBetweenWrites;
  for (const WorkerId id : std::exchange(changed_, {})) {
    const Session* session = sessions_.find(id);
    if (session == nullptr || absent_.contains(id)) continue;
    const Directory::Totals held = directory_.totals(id);
    state_.put(journal::encode(
        id, journal::Holdings{session->name,
                              {held.bytes, held.objects},
                              {session->unreported.bytes, session->unreported.objects}}));
  }
  write_fleet();
}

core::Amount Roster::missing() const {
  Balance balance = unfound_;
  for (const auto& [id, worker] : absent_) balance.add(worker.unreported, 1);
  return balance.positive();
}

// A second restart must still miss what is missing now.
void Roster::write_fleet() {
  Balance fleet = absent_.empty() ? Balance{} : unfound_;
  fleet.add(directory_.totals(), 1);
  state_.put(journal::encode_fleet_holdings(fleet.positive()));
}

}  // namespace sluice::server
