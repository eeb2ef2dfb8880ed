#include "tests/simulation/invariants.h"

#include <algorithm>
#include <limits>

#include "coordinator/server/journal/records.h"

namespace sluice::simulation {
namespace {

constexpr int kLeasesToReturn = 3;
constexpr double kNever = std::numeric_limits<double>::infinity();
// This is enough to find the coordinator silent, and then to drain alone.
constexpr Duration kAmpleTime = 8s;

}  // namespace

void Invariants::check_destruction(const WorkerHistory& worker, const ObjectInfo& object,
                                   History::Cause cause) const {
  const ObjectHistory& history = history_.objects().at(object.version);
  if (cause.by_accident || !history.is_wanted || history.holders.size() > 1) return;
  const auto was_unknown = [&](const WorkerHistory* killed) {
    return !cause.ordered_at || killed->given_up_at.value_or(TimePoint::max()) >= *cause.ordered_at;
  };
  require(std::ranges::any_of(history.killed_holders, was_unknown),
          "{} destroyed the last copy of {}", worker.name, object.key);
}

void Invariants::check_termination(const std::string& machine) const {
  for (const auto& [version, object] : history_.objects()) {
    const auto is_there = [&](const WorkerHistory* holder) {
      return holder->process.machine() == machine;
    };
    if (!object.is_wanted || !std::ranges::all_of(object.holders, is_there)) continue;
    if (!object.killed_holders.empty()) continue;
    for (const WorkerHistory* holder : object.holders) {
      require(silence(*holder) >= kLeasesToReturn * lease,
              "{} is terminated with the last copy of {}, when {} has been silent for {:.1f} s",
              machine, object.info.key, holder->name, to_seconds(silence(*holder)));
    }
  }
}

bool Invariants::may_count_as_lost(const std::string& name) const {
  return std::ranges::any_of(history_.workers(), [&](const WorkerHistory& worker) {
    return worker.name == name &&
           (worker.ended_at || worker.given_up_at || silence(worker) >= lease);
  });
}

void Invariants::check_given_up(const std::string& name) const {
  require(may_count_as_lost(name), "{} is given up before its lease has ended", name);
}

void Invariants::check_lost_tasks(const LostTasks& tasks) const {
  require(tasks.preempted || may_count_as_lost(tasks.worker),
          "the tasks of {} are reported as failed while it is only suspect", tasks.worker);
}

void Invariants::check_command(const WorkerHistory& worker, const control::Message& message) const {
  if (!worker.notice || worker.was_ever_withdrawn) return;
  if (const auto* state = std::get_if<control::SetState>(&message)) {
    require(worker.state != WorkerState::draining || state->state == WorkerState::draining,
            "the drain of {} has gone back", worker.name);
  }
  const auto* remember = std::get_if<control::Remember>(&message);
  if (remember == nullptr || !worker.drain) return;
  // A coordinator that has forgotten the drain may have given its id to another.
  require(journal::drain_from_bytes(remember->record).report.id == worker.drain ||
              history_.was_forgotten({}, environment_.now()),
          "the drain of {} has a new id", worker.name);
}

void Invariants::check_exit(const WorkerHistory& worker, std::size_t tasks) const {
  require(!worker.promised_to_stay, "{} has left after its drain was cancelled", worker.name);
  require(tasks == 0, "{} has left with a running task", worker.name);
}

void Invariants::check_read(const std::string& key, std::uint64_t version) const {
  if (history_.was_forgotten({}, environment_.now())) return;
  require(!history_.removals().contains(key), "{} is served after its removal", key);
  for (const auto& [other, object] : history_.objects()) {
    require(!object.is_wanted || object.info.key != key || other == version,
            "a stale version of {} is served", key);
  }
}

void Invariants::check_kill(const WorkerHistory& worker) const {
  if (!every_drain_can_succeed) return;
  const TimePoint ample_if_before = environment_.now() - kAmpleTime;
  for (const auto& [version, object] : history_.objects()) {
    if (!object.is_wanted || object.holders != std::set{&worker}) continue;
    for (const auto& [leaver, since] : object.ever_held_by) {
      // A leaver that has gone cannot warn the workers on its machine.
      if (leaver->has_stalled ||
          object.ever_held_by.at(&worker) > leaver->ended_at.value_or(TimePoint::max()))
        continue;
      if (!leaver->notice) continue;
      // A firm deadline is planned for, unless another notice ends the machine sooner.
      const TimePoint deadline = leaver->noticed_at + leaver->notice->time_left.value_or(1h);
      if (leaver->notice->firm && environment_.now() < deadline) continue;
      const bool is_covered =
          leaver == &worker ||
          (leaver->notice->whole_machine && leaver->process.machine() == worker.process.machine());
      require(!is_covered ||
                  std::max({leaver->noticed_at, since, object.acknowledged_at}) > ample_if_before,
              "{} had ample time and room, and did not save {}", leaver->name, object.info.key);
    }
  }
}

void Invariants::check_report(const DrainReport& report) const {
  require(report.lost_objects == 0 || may_count_as_lost(report.worker) ||
              report.finished_at >= report.deadline.value_or(kNever),
          "the report of {} names losses while it is only suspect", report.worker);
  std::uint64_t sent = 0;
  for (const auto& [receiver, bytes] : report.sent_to) sent += bytes;
  require(sent == report.saved_bytes, "the report of {} does not add up", report.worker);
  require((report.outcome == DrainOutcome::partial) == !report.lost_because.empty() &&
              (report.outcome == DrainOutcome::partial || report.lost_objects == 0),
          "the outcome of {} does not match its losses", report.worker);
}

}  // namespace sluice::simulation
