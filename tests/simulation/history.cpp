#include "tests/simulation/history.h"

#include <algorithm>

#include "coordinator/server/journal/records.h"

namespace sluice::simulation {
namespace {

// The documented time that it takes a coordinator to notice that it hears nobody.
constexpr Duration kDeafnessNoticedAfter = 2s;

}  // namespace

WorkerHistory& History::add_worker(const Process& process, const std::string& name) {
  Duration heard_at = attentive_time();
  // A parking worker that is started again has the objects of its predecessor.
  for (const WorkerHistory& earlier : workers_) {
    if (earlier.name == name) heard_at = earlier.heard_at;
  }
  return workers_.emplace_back(WorkerHistory{process, name, heard_at});
}

void History::noticed(WorkerHistory& worker, const Notice& notice) {
  worker.notice = notice;
  worker.noticed_at = environment_.now();
  asked_to_leave(worker.name);
}

void History::withdrawn(WorkerHistory& worker) {
  worker.notice.reset();
  for (WorkerHistory& other : workers_) {
    other.was_ever_withdrawn |= other.process.machine() == worker.process.machine();
  }
}

void History::withdrawn_by_coordinator(const std::string& name) {
  for (WorkerHistory& worker : workers_) worker.was_ever_withdrawn |= worker.name == name;
}

void History::told(WorkerHistory& worker, const control::Message& message) {
  if (const auto* state = std::get_if<control::SetState>(&message)) {
    worker.state = state->state;
    if (worker.state == WorkerState::running) worker.drain.reset();
  } else if (const auto* remember = std::get_if<control::Remember>(&message)) {
    worker.drain = journal::drain_from_bytes(remember->record).report.id;
  }
}

void History::ended(WorkerHistory& worker) { worker.ended_at = environment_.now(); }

void History::heard(const Process& sender, const control::Message& message) {
  WorkerHistory* worker = find(sender);
  if (worker == nullptr) return;
  const bool joins = std::holds_alternative<control::Join>(message);
  if (joins) worker->given_up_at.reset();
  if (joins && !worker->joined_at) worker->joined_at = environment_.now();
  worker->heard_at = attentive_time();
  // Messages that had waited for a pause to end can be heard during a partition.
  const TimePoint now = environment_.now();
  if (deaf_.empty() || deaf_.back().until <= now) return;
  const Duration left = deaf_.back().until - now;
  for (Interval& interval : deaf_)
    interval = {std::min(interval.from, now), std::min(interval.until, now)};
  coordinator_deafened(left);
}

void History::given_up(const std::string& name) {
  for (WorkerHistory& worker : workers_) {
    if (worker.name == name && !worker.given_up_at) {
      worker.given_up_at = environment_.now();
      return;
    }
  }
}

void History::asked_to_leave(const std::string& name) {
  for (WorkerHistory& worker : workers_) {
    if (worker.name != name) continue;
    worker.asked_to_leave_at = environment_.now();
    worker.promised_to_stay = false;
  }
}

void History::promised_to_stay(const std::string& name, TimePoint asked_at) {
  for (WorkerHistory& worker : workers_) {
    if (worker.name != name) continue;
    worker.promised_to_stay = !worker.notice && worker.asked_to_leave_at < asked_at;
  }
}

void History::copy_made(WorkerHistory& worker, const ObjectInfo& object) {
  ObjectHistory& history =
      objects_.try_emplace(object.version, ObjectHistory{object}).first->second;
  if (!history.holders.insert(&worker).second) return;
  environment_.trace(worker.name, "has {} v{}", object.key, object.version % 1000);
  history.ever_held_by[&worker] = environment_.now();
}

void History::copy_destroyed(const WorkerHistory& worker, const ObjectInfo& object, Cause cause) {
  environment_.trace(worker.name, "no longer has {} v{}", object.key, object.version % 1000);
  ObjectHistory& history = objects_.at(object.version);
  history.holders.erase(&worker);
  if (cause.by_accident) history.killed_holders.push_back(&worker);
}

void History::unwanted(const std::string& key) {
  removals_.erase(key);
  for (auto& [version, object] : objects_) object.is_wanted &= object.info.key != key;
}

void History::acknowledged(const ObjectInfo& object) {
  ObjectHistory& history = objects_.at(object.version);
  history.is_wanted = true;
  history.acknowledged_at = environment_.now();
}

void History::removed(const std::string& key, TimePoint asked_at) {
  removals_[key] = {asked_at, environment_.now()};
}

void History::coordinator_deafened(Duration length) {
  Interval interval{environment_.now() + kDeafnessNoticedAfter, environment_.now() + length};
  if (!deaf_.empty()) interval.from = std::max(interval.from, deaf_.back().until);
  if (interval.from < interval.until) deaf_.push_back(interval);
}

void History::coordinator_crashed(TimePoint forgets_since) {
  forgotten_.push_back({forgets_since, environment_.now()});
}

Duration History::attentive_time() const {
  const TimePoint now = environment_.now();
  Duration time = now.time_since_epoch();
  for (const auto& [from, until] : deaf_) time -= std::clamp(now, from, until) - from;
  return time;
}

bool History::was_forgotten(TimePoint from, TimePoint until) const {
  return std::ranges::any_of(
      forgotten_, [&](const Interval& lost) { return lost.from <= until && from <= lost.until; });
}

WorkerHistory* History::find(const Process& process) {
  const auto it = std::ranges::find(workers_, &process, [](auto& one) { return &one.process; });
  return it == workers_.end() ? nullptr : &*it;
}

}  // namespace sluice::simulation
