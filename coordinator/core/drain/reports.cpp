#include "coordinator/core/drain/reports.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <unordered_set>

#include "base/format.h"
#include "coordinator/core/drain/forecast.h"

namespace sluice::core {
namespace {

constexpr std::size_t kKeysInStatus = 100;
constexpr std::size_t kReportsKept = 1000;
// Past this, the older reports keep only the keys that the status shows.
constexpr std::size_t kKeysKept = 1'000'000;

}  // namespace

double Reports::unix_time(TimePoint time) const {
  return state_.options.unix_epoch + to_seconds(time.time_since_epoch());
}

std::optional<double> Reports::unix_time(std::optional<TimePoint> time) const {
  if (!time) return {};
  return unix_time(*time);
}

DrainReport Reports::outline(const Drain& drain) const {
  DrainReport report{.id = drain.id,
                     .worker = state_.fleet.at(drain.worker).name,
                     .source = drain.source,
                     .noticed_at = unix_time(drain.noticed_at),
                     .deadline = unix_time(drain.notices.deadline()),
                     .first_byte_at = unix_time(drain.first_byte_at),
                     .estimated_seconds = drain.estimate};
  for (const auto& [id, delivered] : drain.delivered) {
    report.saved_bytes += delivered.bytes;
    report.sent_to[delivered.receiver] += delivered.bytes;
  }
  return report;
}

std::string Reports::cause_of_loss(const Drain& drain) const {
  const auto deadline = drain.notices.deadline();
  if (drain.bytes_without_room > 0 && drain.last_failure.empty()) return "no worker had room";
  if (deadline && *deadline - state_.now > margin_of(drain.notices, state_.options.policy)) {
    return fmt::format("the worker died {} before its deadline",
                       format_duration(*deadline - state_.now));
  }
  if (!drain.last_failure.empty()) return drain.last_failure;
  return deadline ? "the links were too slow for the time left" : "the worker died";
}

std::string Reports::causes_of_loss(const Drain& drain, bool lost_movable) const {
  std::string causes = drain.immovable.describe();
  if (lost_movable) causes += (causes.empty() ? "" : "; ") + cause_of_loss(drain);
  return causes;
}

DrainReport Reports::describe_open(const Drain& drain, std::size_t most_keys) const {
  DrainReport report = outline(drain);
  const UnsafeObjects& stock = state_.copies.stock(drain.worker);
  if (!drain.overdue) {
    report.remaining_bytes = stock.bytes;
    for (const ObjectInfo& object : drain.immovable.objects())
      report.remaining_bytes += object.size;
    return report;
  }
  report.outcome = DrainOutcome::partial;
  report.finished_at = report.deadline;
  report.lost_bytes = stock.bytes;
  report.lost_objects = stock.objects;
  report.lost_keys = state_.copies.keys(drain.worker, most_keys);
  for (const ObjectInfo& object : drain.immovable.objects()) {
    report.lost_bytes += object.size;
    ++report.lost_objects;
    if (report.lost_keys.size() < most_keys) report.lost_keys.push_back(object.key);
  }
  report.lost_because = causes_of_loss(drain, stock.objects > 0);
  return report;
}

void Reports::close(const Drain& drain, DrainOutcome outcome, std::vector<ObjectInfo> lost) {
  Ended ended{.report = outline(drain), .machine = state_.fleet.at(drain.worker).machine};
  DrainReport& report = ended.report;
  report.outcome = outcome;
  report.finished_at = unix_time(state_.now);
  const bool lost_movable = !lost.empty();
  if (outcome == DrainOutcome::partial) {
    const std::vector<ObjectInfo> immovable = drain.immovable.objects();
    lost.insert(lost.begin(), immovable.begin(), immovable.end());
  }
  report.lost_objects = lost.size();
  for (ObjectInfo& object : lost) {
    report.lost_bytes += object.size;
    auto& keys = report.lost_keys.size() < kKeysInStatus ? report.lost_keys : ended.more_keys;
    keys.push_back(std::move(object.key));
  }

  const Usage& usage = state_.fleet.at(drain.worker).usage;
  if (outcome != DrainOutcome::cancelled) report.abandoned_tasks = usage.tasks;
  if (outcome == DrainOutcome::partial && !drain.listed) {
    report.lost_bytes = std::max(report.lost_bytes, usage.bytes);
    report.lost_objects = std::max(report.lost_objects, usage.objects);
    report.lost_because = "the worker died before its objects were listed, so all are counted";
  } else if (outcome == DrainOutcome::partial) {
    report.lost_because = causes_of_loss(drain, lost_movable);
  }
  // A leaver that dies just after its deadline has been reported already.
  if (drain.lost_bytes_reported != report.lost_bytes || outcome != DrainOutcome::partial) {
    publish(report);
  }

  for (auto it = ended_.begin(); it != ended_.end() && more_keys_kept_ > kKeysKept; ++it) {
    more_keys_kept_ -= std::exchange(it->more_keys, {}).size();
  }
  more_keys_kept_ += ended.more_keys.size();
  ended_.push_back(std::move(ended));
  if (ended_.size() > kReportsKept) {
    more_keys_kept_ -= ended_.front().more_keys.size();
    ended_.pop_front();
  }
}

void Reports::publish_overdue(Drain& drain) {
  const DrainReport report = describe_open(drain, 0);
  drain.lost_bytes_reported = report.lost_bytes;
  publish(report);
}

void Reports::vanish(const Member& member) {
  const Usage& usage = member.usage;
  vanished_bytes_ += usage.bytes;
  state_.out.note(usage.objects > 0 ? LogLevel::warning : LogLevel::info, {"vanished", member.name},
                  fmt::format("{} is gone without notice; it held {} in {} objects", member.name,
                              format_size(usage.bytes), usage.objects));
}

void Reports::publish(const DrainReport& report) {
  const std::string& name = report.worker;
  const std::string saved = fmt::format("{} saved {}", name, format_size(report.saved_bytes));
  const auto topic = [&](std::string_view kind) { return Topic{kind, name, report.id}; };
  if (report.outcome == DrainOutcome::cancelled) {
    state_.out.note(LogLevel::info, topic("cancelled"), name + " stays",
                    "its notice was withdrawn");
  } else if (report.outcome == DrainOutcome::partial) {
    state_.out.note(LogLevel::error, topic("partial"),
                    fmt::format("{} and lost {} in {} objects", saved,
                                format_size(report.lost_bytes), report.lost_objects),
                    report.lost_because);
  } else {
    state_.out.note(LogLevel::info, topic("complete"), saved + " and lost nothing");
  }
  if (report.abandoned_tasks > 0) {
    state_.out.note(LogLevel::warning, topic("tasks_abandoned"),
                    fmt::format("{} abandoned {} running tasks", name, report.abandoned_tasks),
                    "its time was up");
  }
  state_.out.push(Publish{report.id});
}

MachineCounts Reports::count_machines() const {
  MachineCounts counts{.pending = state_.fleet.expected(state_.now)};
  std::unordered_set<std::string_view> seen;
  for (const auto& [id, member] : state_.fleet.members()) {
    if (member.leaving) continue;
    if (member.machine.empty() || seen.insert(member.machine).second) ++counts.running;
  }
  return counts;
}

std::vector<std::string> Reports::drained_machines() const {
  std::set<std::string> machines;
  for (const Ended& ended : ended_) {
    if (ended.report.outcome != DrainOutcome::cancelled) machines.insert(ended.machine);
  }
  machines.erase("");
  machines.erase(state_.options.own_machine);
  for (const auto& [id, member] : state_.fleet.members()) machines.erase(member.machine);
  return {machines.begin(), machines.end()};
}

Status Reports::status() const {
  Status status{.machines = count_machines(), .vanished_bytes = vanished_bytes_};
  const std::unordered_map<WorkerId, Forecast> forecasts = forecast_each(state_);
  for (const auto& [id, member] : state_.fleet.members()) {
    WorkerStatus worker{.name = member.name,
                        .machine = member.machine,
                        .bytes = member.usage.bytes,
                        .objects = member.usage.objects,
                        .memory = member.memory,
                        .reserved = member.reserved,
                        .parking = member.parking};
    worker.at_risk = member.at_risk;
    if (!member.blind.empty()) worker.cannot_see_notices = member.blind;
    if (const auto it = forecasts.find(id); it != forecasts.end())
      worker.if_noticed_now = it->second;
    if (const Drain* drain = state_.drain_of(id)) {
      worker.state = drain->state;
      worker.deadline = unix_time(drain->notices.deadline());
      worker.starts_at = unix_time(drain->starts_at);
      status.drains.push_back(describe_open(*drain, kKeysInStatus));
    }
    status.workers.push_back(std::move(worker));
  }
  for (const Ended& ended : ended_) status.drains.push_back(ended.report);
  status.drained_machines = drained_machines();
  std::ranges::sort(status.workers, {}, &WorkerStatus::name);
  std::ranges::sort(status.drains, {}, &DrainReport::id);
  return status;
}

std::optional<DrainReport> Reports::report(DrainId id) const {
  for (const auto& [worker, drain] : state_.drains) {
    if (drain.id == id) return describe_open(drain, SIZE_MAX);
  }
  for (const Ended& ended : ended_) {
    if (ended.report.id != id) continue;
    DrainReport report = ended.report;
    report.lost_keys.insert(report.lost_keys.end(), ended.more_keys.begin(), ended.more_keys.end());
    return report;
  }
  return {};
}

}  // namespace sluice::core
