#include "coordinator/core/drain/reports.h"

#include <algorithm>
#include <ranges>
#include <string_view>

#include <fmt/format.h>

#include "base/format.h"

namespace sluice::core {
namespace {

constexpr std::size_t kReportsKept = 1000;
// Past this, the older reports keep only the keys that the status shows, and are final.
constexpr std::size_t kLostObjectsKept = 1'000'000;
constexpr std::size_t kCausesNamed = 10;
// Objects turn up in many small batches, which share one correction.
constexpr std::chrono::milliseconds kCorrectionDelay{250};

std::vector<std::string> keys_of(const std::vector<ObjectInfo>& objects, std::size_t limit) {
  std::vector<std::string> keys;
  for (std::size_t i = 0; i < std::min(objects.size(), limit); ++i) keys.push_back(objects[i].key);
  return keys;
}

}  // namespace

DrainReport full_report(const DrainRecord& record) {
  DrainReport report = record.report;
  if (!record.lost.empty()) report.lost_keys = keys_of(record.lost, SIZE_MAX);
  return report;
}

std::optional<double> Reports::unix_time(std::optional<TimePoint> time) const {
  if (!time) return {};
  return context_.unix_time(*time);
}

TimePoint Reports::time_of(double unix_time) const {
  return context_.now() + from_seconds(unix_time - *this->unix_time(context_.now()));
}

DrainId Reports::next_id() {
  open_[++last_id_];
  return last_id_;
}

DrainId Reports::reopen(const DrainRecord& record) {
  const DrainId id = record.report.id;
  const DrainRecord* ended = find(id);
  if (open_.contains(id) || (ended != nullptr && ended->worker != record.worker)) return next_id();
  last_id_ = std::max(last_id_, id);
  open_[id];
  return id;
}

void Reports::discard(DrainId id) {
  open_.erase(id);
  context_.issue(ForgetDrain{id});
}

DrainRecord Reports::record_of(const Drain& drain) const {
  const Member& leaver = members_.at(drain.worker);
  return {.report = {.id = drain.id,
                     .worker = leaver.name,
                     .source = drain.source,
                     .noticed_at = *unix_time(drain.noticed_at),
                     .deadline = unix_time(drain.notices.deadline()),
                     .first_byte_at = unix_time(drain.first_byte_at),
                     .estimated_seconds = drain.outlook.estimate,
                     .deadline_is_firm = drain.notices.is_firm(),
                     .copied_early_bytes = drain.copied_early_before +
                                           sends_.history(drain.worker).copied_early_bytes,
                     .restarted_tasks = drain.restarted_tasks,
                     .restarted_shuffles = drain.restarted_shuffles},
          .worker = drain.worker,
          .machine = leaver.machine,
          .notice_length = drain.notices.length(),
          .hold_is_over = drain.phase != Phase::holding,
          .objects_are_unknown = drain.objects_are_unknown};
}

void Reports::remember(const Drain& drain) { context_.issue(RememberDrain{record_of(drain)}); }

DrainReport Reports::describe(const Drain& drain, std::size_t most_keys) const {
  DrainRecord record = record_of(drain);
  DrainReport& report = record.report;
  const Balance balance =
      copies_.balance(members_.at(drain.worker), false, drain.phase == Phase::overdue);
  report.sent_to = balance.saved_bytes;
  for (const auto& [receiver, bytes] : report.sent_to) report.saved_bytes += bytes;
  std::uint64_t unsaved = 0;
  for (const CopySet* set : balance.unsaved) unsaved += set->bytes;
  // The plan may be older than the latest receipts, and counts results that are only expected.
  const std::uint64_t short_bytes = std::min(drain.outlook.short_bytes, unsaved);
  report.bytes_without_room = std::min(drain.outlook.bytes_without_room, short_bytes);
  if (drain.phase != Phase::overdue) {
    report.remaining_bytes = unsaved;
    report.safe_bytes = std::max(report.saved_bytes, copies_.safe_bytes(drain.worker));
    if (report.deadline) report.bytes_without_time = short_bytes - report.bytes_without_room;
    return report;
  }
  report.finished_at = report.deadline;
  add_losses(drain, balance, most_keys, record);
  report.outcome = DrainOutcome::partial;
  return full_report(record);
}

void Reports::add_losses(const Drain& drain, const Balance& balance, std::size_t most_keys,
                         DrainRecord& record) const {
  std::vector<std::string> causes;
  std::uint64_t movable_bytes = 0;
  for (const CopySet* set : balance.unsaved) {
    if (!set->immovable()) movable_bytes += set->bytes;
    record.report.lost_bytes += set->bytes;
    record.report.lost_objects += set->objects;
    std::ranges::move(copies_.objects_of(*set, most_keys - record.lost.size()),
                      std::back_inserter(record.lost));
    if (!set->immovable() || causes.size() > kCausesNamed) continue;
    causes.push_back(causes.size() < kCausesNamed ? copies_.describe_immovable(*set)
                                                  : "and other causes");
  }
  if (!std::ranges::all_of(balance.unsaved, &CopySet::immovable)) {
    causes.push_back(cause_of_loss(drain, movable_bytes));
  }
  record.report.lost_because = fmt::format("{}", fmt::join(causes, "; "));
}

std::string Reports::cause_of_loss(const Drain& drain, std::uint64_t bytes) const {
  if (members_.at(drain.worker).contact == Contact::restored) {
    return "the coordinator was restarted, and no worker has reported them";
  }
  const auto deadline = drain.notices.deadline();
  const std::string& last_failure = sends_.history(drain.worker).last_failure;
  const bool had_no_room = drain.outlook.bytes_without_room > 0 && last_failure.empty();
  if (deadline && *deadline - context_.now() > margin_of(drain.notices, context_.policy())) {
    const std::string also = had_no_room ? "no worker had room" : last_failure;
    return fmt::format("the machine died {} before its deadline{}{}",
                       format_duration(*deadline - context_.now()), also.empty() ? "" : ", and ",
                       also);
  }
  if (had_no_room && deadline && drain.outlook.bytes_without_room < bytes) {
    return fmt::format("the links were too slow for the time left, and no worker had room for {}",
                       format_size(drain.outlook.bytes_without_room));
  }
  if (had_no_room) return "no worker had room";
  if (!last_failure.empty()) return last_failure;
  return deadline ? "the links were too slow for the time left" : "the worker died";
}

void Reports::publish_overdue(const Drain& drain) {
  const DrainReport report = describe(drain, 0);
  open_.at(drain.id) = report.lost_bytes;
  publish(report);
}

void Reports::close(const Drain& drain, Ending ending) {
  const Member& leaver = members_.at(drain.worker);
  const auto published = open_.extract(drain.id).mapped();
  const Balance balance = copies_.balance(leaver, ending != Ending::cancelled);
  const bool is_unknown = ending == Ending::lost && drain.objects_are_unknown;
  if (const DrainRecord* earlier = find(drain.id)) {
    // The leaver has returned, and has gone again before it told anything new.
    if (is_unknown && balance.known_objects == 0) return context_.issue(RememberDrain{*earlier});
    erase(drain.id);
  }
  DrainRecord record = record_of(drain);
  DrainReport& report = record.report;
  report.finished_at = unix_time(context_.now());
  report.sent_to = balance.saved_bytes;
  for (const auto& [receiver, bytes] : report.sent_to) report.saved_bytes += bytes;
  report.outcome = DrainOutcome::cancelled;
  if (ending != Ending::cancelled) {
    report.abandoned_tasks = leaver.tasks;
    add_losses(drain, balance, SIZE_MAX, record);
    if (!drain.listed() && leaver.objects > balance.known_objects) {
      report.lost_objects += leaver.objects - balance.known_objects;
      report.lost_bytes += leaver.bytes - std::min(leaver.bytes, balance.known_bytes);
      report.lost_because = "the worker died before its objects were listed, so all are counted";
    } else if (leaver.invalid_objects > 0) {
      report.lost_objects += leaver.invalid_objects;
      report.lost_bytes += leaver.invalid_bytes;
      if (!report.lost_because.empty()) report.lost_because += "; ";
      report.lost_because +=
          "its store has objects that break a limit, of which its log names the first";
    }
    report.lost_keys = keys_of(record.lost, kKeysInStatus);
    if (is_unknown) report.lost_because = "the worker died before it had listed all of its objects";
    report.outcome = report.lost_because.empty() ? DrainOutcome::complete : DrainOutcome::partial;
  }

  context_.issue(RememberDrain{record});
  // A leaver that dies just after its deadline has been reported already.
  if (published != report.lost_bytes || report.outcome != DrainOutcome::partial) publish(report);
  keep(std::move(record));
}

void Reports::keep(DrainRecord record) {
  for (auto it = ended_.begin(); it != ended_.end() && lost_kept_ > kLostObjectsKept; ++it) {
    if (it->lost.empty() || corrected_.contains(it->report.id)) continue;
    drop_lost(*it);
    context_.issue(RememberDrain{*it});
  }
  const DrainId id = record.report.id;
  last_id_ = std::max(last_id_, id);
  lost_kept_ += record.lost.size();
  for (const ObjectInfo& object : record.lost) lost_in_[ref_of(object)] = id;
  ended_by_id_[id] = ended_.insert(ended_.end(), std::move(record));
  if (ended_.size() <= kReportsKept) return;
  context_.issue(ForgetDrain{ended_.front().report.id});
  erase(ended_.front().report.id);
}

void Reports::drop_lost(DrainRecord& record) {
  lost_kept_ -= record.lost.size();
  for (const ObjectInfo& object : std::exchange(record.lost, {})) {
    const auto it = lost_in_.find(ref_of(object));
    if (it != lost_in_.end() && it->second == record.report.id) lost_in_.erase(it);
  }
}

void Reports::erase(DrainId id) {
  const auto position = ended_by_id_.extract(id).mapped();
  drop_lost(*position);
  corrected_.erase(id);
  ended_.erase(position);
}

void Reports::on(const ObjectsFound& event) {
  for (const ObjectInfo& object : event.objects) {
    const auto lost = lost_in_.find(ref_of(object));
    if (lost == lost_in_.end() || find(lost->second)->worker == event.worker) continue;
    if (corrected_.empty()) publish_corrections_at_ = context_.now() + kCorrectionDelay;
    Found& found = corrected_[lost->second];
    ++found.objects;
    found.bytes[members_.at(event.worker).name] += object.size;
    lost_in_.erase(lost);
  }
}

void Reports::run() {
  for (const auto& [id, found] : std::exchange(corrected_, {})) {
    DrainRecord& record = *ended_by_id_.at(id);
    lost_kept_ -= std::erase_if(
        record.lost, [&](const ObjectInfo& object) { return !lost_in_.contains(ref_of(object)); });
    DrainReport& report = record.report;
    for (const auto& [holder, bytes] : found.bytes) {
      report.sent_to[holder] += bytes;
      report.saved_bytes += bytes;
      report.lost_bytes -= bytes;
    }
    report.lost_objects -= found.objects;
    report.lost_keys = keys_of(record.lost, kKeysInStatus);
    report.finished_at = unix_time(context_.now());
    if (report.lost_objects == 0) {
      report.outcome = DrainOutcome::complete;
      report.lost_because.clear();
    }
    if (is_open(id)) continue;
    context_.note(report.lost_objects == 0 ? LogLevel::info : LogLevel::error,
                  {"corrected", report.worker, id},
                  fmt::format("by now, {} saved {} and lost {}", report.worker,
                              format_size(report.saved_bytes), format_size(report.lost_bytes)));
    context_.issue(RememberDrain{record});
    context_.issue(Publish{id});
  }
}

std::optional<TimePoint> Reports::wake_at() const {
  if (corrected_.empty()) return {};
  return publish_corrections_at_;
}

const DrainRecord* Reports::find(DrainId id) const {
  const auto it = ended_by_id_.find(id);
  return it == ended_by_id_.end() ? nullptr : &*it->second;
}

const DrainRecord* Reports::latest_of(WorkerId worker) const {
  const auto it = std::ranges::find(ended_.rbegin(), ended_.rend(), worker, &DrainRecord::worker);
  return it == ended_.rend() ? nullptr : &*it;
}

void Reports::publish(const DrainReport& report) {
  const std::string& name = report.worker;
  const bool lost_all = report.outcome == DrainOutcome::partial && report.saved_bytes == 0;
  const std::string saved =
      fmt::format("{} saved {}", name, lost_all ? "nothing" : format_size(report.saved_bytes));
  const auto topic = [&](std::string_view kind) { return Topic{kind, name, report.id}; };
  if (report.outcome == DrainOutcome::cancelled) {
    context_.note(LogLevel::info, topic("cancelled"), name + " stays", "its notice was withdrawn");
  } else if (report.outcome == DrainOutcome::partial) {
    context_.note(LogLevel::error, topic("partial"),
                  fmt::format("{} and lost {} in {}", saved, format_size(report.lost_bytes),
                              count_of(report.lost_objects, "object")),
                  report.lost_because);
  } else {
    context_.note(LogLevel::info, topic("complete"), saved + " and lost nothing");
  }
  if (report.abandoned_tasks > 0) {
    context_.note(
        LogLevel::warning, topic("tasks_abandoned"),
        fmt::format("{} abandoned {}", name, count_of(report.abandoned_tasks, "running task")),
        "its time was up");
  }
  context_.issue(Publish{report.id});
}

}  // namespace sluice::core
