#include "coordinator/core/objects/losses.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "base/format.h"

namespace sluice::core {
namespace {

constexpr std::size_t kLossesKept = 1000;
constexpr std::size_t kDeparturesKept = 16'384;
constexpr const char* kNotReturned = "it did not return with them after the coordinator restarted";

}  // namespace

void Losses::depart(const Member& member) {
  if (member.retiring) {
    return record_departure(
        new_record(member.id, member.name, "the engine closed it before they were moved"), {});
  }
  LossRecord record = new_record(member.id, member.name, "it went without notice");
  record.had_no_notice = !member.parking;
  if (!copies_.is_listed(member.id)) record.unnamed = {member.bytes, member.objects};
  std::vector<ObjectInfo> lost;
  std::uint64_t copied_bytes = 0;
  for (const CopySet* set : copies_.sets_on(member.id)) {
    if (set->is_early_on(member) || set->spare(context_.options()) != nullptr) {
      copied_bytes += set->bytes;
    }
    record.unnamed.take({set->bytes, set->objects});
    if (set->holders.size() > 1 && !set->immovable()) continue;
    std::ranges::move(copies_.objects_of(*set), std::back_inserter(lost));
  }
  vanished_bytes_ += member.bytes - std::min(member.bytes, copied_bytes);
  const bool has_loss = record.unnamed.objects > 0 || !lost.empty();
  context_.note(has_loss ? LogLevel::warning : LogLevel::info, {"vanished", member.name},
                fmt::format("{} is gone without notice; it held {} in {}{}", member.name,
                            format_size(member.bytes), count_of(member.objects, "object"),
                            member.objects > 0 && !has_loss ? ", and none is lost" : ""));
  record_departure(record, lost);
}

void Losses::depart(const Member& leaver, const DrainRecord& drain) {
  const DrainReport& report = drain.report;
  LossRecord record = new_record(
      leaver.id, leaver.name,
      report.lost_because.empty() ? "its drain had not heard of them" : report.lost_because);
  record.drain = report.id;
  record.unnamed = {report.lost_bytes, report.lost_objects};
  for (const ObjectInfo& object : drain.lost) record.unnamed.take({object.size, 1});
  record_departure(record, drain.lost);
}

void Losses::on(const WorkerJoined& event) {
  // What the host says of this worker from now on is no correction of its earlier going.
  if (event.returning) {
    std::erase_if(departures_, [&](const LossRecord& one) { return one.worker == event.worker; });
  }
}

void Losses::on(const Resumed& event) {
  // An own store has all that it had, and does not report it.
  const bool has_own_store = members_.at(event.worker).has_own_store;
  for (auto next = records_.begin(); next != records_.end();) {
    LossRecord& record = next++->second;
    if (record.worker != event.worker) continue;
    // Other objects with keys leave one by one as they are reported.
    record.unnamed = {};
    has_own_store ? withdraw(record.id) : update(record.id);
  }
}

void Losses::on(const LossesRestored& event) {
  for (const LossRecord& record : event.losses) {
    records_[record.id] = record;
    last_id_ = std::max(last_id_, record.id);
  }
  for (const LostPage& page : event.pages) {
    if (records_.contains(page.loss)) objects_.restore(page);
  }
}

void Losses::on(const ObjectsLost& event) {
  if (const Member* member = members_.find(event.worker)) {
    // A failing disk loses its objects one at a time, and they make one loss.
    const LossRecord* same = find(event.worker, event.cause);
    return add(same != nullptr ? *same : new_record(member->id, member->name, event.cause),
               event.objects);
  }
  const auto departure = std::ranges::find(departures_.rbegin(), departures_.rend(), event.worker,
                                           &LossRecord::worker);
  if (departure == departures_.rend()) return;
  withdraw(departure->id);
  LossRecord record = *departure;
  record.unnamed = event.unnamed;
  if (!event.cause.empty()) record.cause = event.cause;
  add(record, event.objects);
}

void Losses::on(const NotReturned& event) {
  if (LossRecord* earlier = find(event.worker, kNotReturned)) {
    earlier->unnamed = event.missing;
    return update(earlier->id);
  }
  if (event.missing.objects == 0) return;
  LossRecord record = new_record(event.worker, event.name, kNotReturned);
  record.had_no_notice = !event.parks;
  record.unnamed = event.missing;
  context_.note(LogLevel::error, {"objects_lost", event.name},
                fmt::format("{} in {} went with worker {}", format_size(event.missing.bytes),
                            count_of(event.missing.objects, "object"), event.name),
                record.cause);
  add(record, {});
}

void Losses::on(const NoLongerLost& event) {
  for (const LossId id : objects_.remove(event.keys)) update(id);
}

void Losses::on(const LossesForgotten& /*event*/) {
  while (!records_.empty()) withdraw(records_.begin()->first);
}

void Losses::run() {
  while (records_.size() > kLossesKept) {
    LossRecord merged = records_.begin()->second;
    const LossRecord next = std::next(records_.begin())->second;
    merged = {.id = merged.id,
              .name = "earlier workers",
              .at = next.at,
              .cause = "their losses have been merged",
              .unnamed = merged.unnamed += next.unnamed};
    const std::vector<ObjectInfo> objects = objects_.take(next.id);
    withdraw(next.id);
    add(merged, objects);
  }
}

std::optional<TimePoint> Losses::wake_at() const {
  if (records_.size() <= kLossesKept) return {};
  return context_.now();
}

std::vector<Loss> Losses::list(std::size_t most_keys) const {
  std::vector<Loss> losses;
  losses.reserve(records_.size());
  for (const auto& [id, record] : records_) losses.push_back(describe(record, most_keys));
  return losses;
}

std::vector<Loss> Losses::of_worker(const std::string& name) const {
  std::vector<Loss> losses;
  for (const auto& [id, record] : records_) {
    if (record.name == name) losses.push_back(describe(record, SIZE_MAX));
  }
  return losses;
}

const LossRecord* Losses::latest_without_notice() const {
  const auto latest = std::ranges::find_if(
      records_.rbegin(), records_.rend(), [](const auto& one) { return one.second.had_no_notice; });
  return latest == records_.rend() ? nullptr : &latest->second;
}

LossRecord* Losses::find(WorkerId worker, const std::string& cause) {
  const auto found = std::ranges::find_if(records_, [&](const auto& entry) {
    return entry.second.worker == worker && entry.second.cause == cause;
  });
  return found == records_.end() ? nullptr : &found->second;
}

LossRecord Losses::new_record(WorkerId worker, std::string name, std::string cause) {
  return {++last_id_, worker, std::move(name), context_.unix_time(context_.now()),
          std::move(cause)};
}

void Losses::record_departure(const LossRecord& record, const std::vector<ObjectInfo>& objects) {
  if (departures_.size() == kDeparturesKept) departures_.pop_front();
  departures_.push_back(record);
  add(record, objects);
}

void Losses::add(const LossRecord& record, const std::vector<ObjectInfo>& objects) {
  if (objects.empty() && record.unnamed.objects == 0 && !records_.contains(record.id)) return;
  records_[record.id] = record;
  objects_.add(record.id, objects);
  update(record.id);
  while (objects_.is_over_limit()) {
    const auto [id, evicted] = objects_.evict();
    records_.at(id).unnamed += evicted;
    update(id);
  }
}

void Losses::update(LossId id) {
  const LossRecord& record = records_.at(id);
  if (record.unnamed.objects + objects_.amount(id).objects == 0) return withdraw(id);
  context_.issue(RememberLoss{record});
}

void Losses::withdraw(LossId id) {
  if (records_.erase(id) == 0) return;
  objects_.take(id);
  context_.issue(ForgetLoss{id});
}

Loss Losses::describe(const LossRecord& record, std::size_t most_keys) const {
  Amount lost = objects_.amount(record.id);
  lost += record.unnamed;
  return {.worker = record.name,
          .at = record.at,
          .lost_bytes = lost.bytes,
          .lost_objects = lost.objects,
          .lost_keys = objects_.keys(record.id, most_keys),
          .cause = record.cause,
          .drain = record.drain == 0 ? std::nullopt : std::optional(record.drain),
          .id = record.id};
}

}  // namespace sluice::core
