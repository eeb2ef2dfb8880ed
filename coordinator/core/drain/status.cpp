#include "coordinator/core/drain/status.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>

#include "base/machine_id.h"
#include "coordinator/core/drain/forecast.h"

namespace sluice::core {
namespace {

MachineCounts count_machines(const View& view) {
  MachineCounts counts{.pending = view.expected.count(view.context.now())};
  std::unordered_set<std::string> seen;
  for (const Member* member : view.members.all()) {
    if (member->leaving || member->is_bucket()) continue;
    if (member->machine.empty() || seen.insert(machine_key(member->machine)).second)
      ++counts.running;
  }
  return counts;
}

std::vector<std::string> drained_machines(const View& view) {
  std::map<std::string, std::string> by_key;
  for (const DrainRecord& ended : view.reports.ended()) {
    if (ended.report.outcome != DrainOutcome::cancelled) {
      by_key[machine_key(ended.machine)] = ended.machine;
    }
  }
  by_key.erase("");
  by_key.erase(machine_key(view.context.options().own_machine));
  for (const Member* member : view.members.all()) by_key.erase(machine_key(member->machine));
  const auto ids = std::views::values(by_key);
  return {ids.begin(), ids.end()};
}

}  // namespace

Status make_status(const View& view) {
  Status status{.machines = count_machines(view),
                .drained_machines = drained_machines(view),
                .vanished_bytes = view.losses.vanished_bytes(),
                .losses = view.losses.list(kKeysInStatus),
                .held_bytes = view.copies.distinct_bytes(),
                .awaited_workers = view.losses.awaited()};
  const std::unordered_map<WorkerId, Forecast> forecasts = forecast_each(view);
  for (const Member* member : view.members.all()) {
    WorkerStatus worker{.name = member->name,
                        .machine = member->machine,
                        .bytes = member->bytes,
                        .objects = member->objects,
                        .memory = member->memory,
                        .reserved = member->reserved,
                        .parking = member->parking,
                        .at_risk = member->at_risk,
                        .suspect = member->suspect() || view.leases.is_silent(member->id),
                        .zone = member->zone};
    if (member->is_bucket()) worker.bucket = member->bucket;
    if (!member->bucket_error.empty()) worker.cannot_use_bucket = member->bucket_error;
    if (!member->source_error.empty()) worker.cannot_see_notices = member->source_error;
    if (const auto it = forecasts.find(member->id); it != forecasts.end()) {
      worker.if_noticed_now = it->second;
    }
    if (const Drain* drain = view.drains.find(member->id)) {
      worker.state = drain->state();
      worker.deadline = view.reports.unix_time(drain->notices.deadline());
      worker.starts_at = view.reports.unix_time(drain->outlook.starts_at);
      status.drains.push_back(view.reports.describe(*drain, kKeysInStatus));
    }
    if (member->contact != Contact::restored) status.workers.push_back(std::move(worker));
  }
  for (const DrainRecord& ended : view.reports.ended()) {
    if (!view.reports.is_open(ended.report.id)) status.drains.push_back(ended.report);
  }
  std::ranges::sort(status.workers, {}, &WorkerStatus::name);
  std::ranges::sort(status.drains, {}, &DrainReport::id);
  return status;
}

std::optional<DrainReport> find_report(const View& view, DrainId id) {
  const DrainRecord* ended = view.reports.find(id);
  if (ended != nullptr && !view.reports.is_open(id)) return full_report(*ended);
  for (const auto& [worker, drain] : view.drains.all()) {
    if (drain.id == id) return view.reports.describe(drain, SIZE_MAX);
  }
  return {};
}

}  // namespace sluice::core
