#include "coordinator/core/protect/status.h"

#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "base/settings.h"
#include "coordinator/core/drain/problem.h"
#include "coordinator/core/protect/receivers.h"

namespace sluice::core {
namespace {

constexpr std::size_t kImmovableCausesNamed = 10;

struct Causes : Unwanted {
  std::uint64_t planned = 0;
  std::uint64_t unplaced = 0;
};

std::unordered_map<WorkerId, Causes> find_causes(const View& view) {
  std::unordered_map<WorkerId, Causes> causes;
  if (!view.copies.protects()) return causes;
  const Needs needs = find_needs(view);
  const SparePlan plan = plan_spares(view, needs);
  for (const auto& [worker, unwanted] : needs.unwanted) causes[worker] = {unwanted};
  for (const WorkerId worker : needs.unlisted) causes[worker].recent = UINT64_MAX;
  for (const SparePlan::Leg& leg : plan.legs) {
    if (leg.wanted->purpose == SendPurpose::spare)
      causes[leg.wanted->from->id].planned += leg.bytes;
  }
  for (const auto& [wanted, bytes] : plan.unplaced) causes[wanted->from->id].unplaced += bytes;
  return causes;
}

// The cause of the bytes that have no other.
Unprotected usual_cause(const Member& member, Protect mode) {
  if (!member.may_stay()) return {"leaving", 0, "the worker is leaving"};
  if (mode == Protect::off) return {"off", 0, "protection is off"};
  if (member.suspect()) return {"suspect", 0, "the worker cannot be reached"};
  if (member.parking) return {"parked", 0, "they wait on the parking disk for room in memory"};
  if (mode == Protect::no_notice) return {"recent", 0, "they are too new to be copied yet"};
  return {"within_notice", 0,
          member.spot ? "a notice leaves time to move them" : "the worker is not spot"};
}

void describe(const View& view, const Member& member, const Causes& causes, WorkerStatus& worker) {
  const Protect mode = view.context.policy().protect;
  std::uint64_t left = worker.unprotected_bytes =
      member.is_bucket() ? 0 : view.copies.exposure(member).bytes;
  for (const CopySet* set : view.copies.sets_on(member.id)) {
    if (set->spare(view.context.options()) == &member) worker.spare_bytes += set->bytes;
    if (left == 0 || mode == Protect::off || !set->immovable() || set->has_copy_beyond(member))
      continue;
    left -= set->bytes;
    if (worker.unprotected.size() < kImmovableCausesNamed) {
      worker.unprotected.push_back({"immovable", 0, view.copies.describe_immovable(*set)});
    }
    worker.unprotected.back().bytes += set->bytes;
  }
  const auto add = [&](Unprotected part, std::uint64_t bytes) {
    part.bytes = std::min(bytes, left);
    left -= part.bytes;
    if (part.bytes == 0) return;
    const auto same = std::ranges::find(worker.unprotected, part.cause, &Unprotected::cause);
    same == worker.unprotected.end() ? worker.unprotected.push_back(std::move(part))
                                     : void(same->bytes += part.bytes);
  };
  add({"no_room", 0, why_no_room(view, member)}, causes.unplaced);
  add({"copying", 0, "they are being copied"}, causes.in_flight + causes.planned);
  add({"recomputable", 0, "recomputing them is cheap"}, causes.recomputable);
  add({"recent", 0, "they are too new to be copied yet"}, causes.recent);
  add(usual_cause(member, mode), left);
}

// Spare copies are left out on both sides, so that the advice holds whichever mode is on.
std::pair<Protect, std::string> recommend(const View& view, const Status& status) {
  if (const LossRecord* loss = view.losses.latest_without_notice()) {
    return {Protect::no_notice, loss->name + " has gone without notice"};
  }
  std::pair<Protect, std::string> advice{Protect::off, ""};
  const double assumed_rate = rate_to_assume(view.links);
  std::unordered_map<WorkerId, double> seconds_by_machine;
  for (const WorkerStatus& worker : status.workers) {
    const Member& member = *view.members.named(worker.name);
    const std::uint64_t bytes = member.bytes - std::min(member.bytes, worker.spare_bytes);
    const auto notice = shortest_notice(member);
    if (!notice || bytes == 0 || !member.stays() || member.parking) continue;
    const double allowed = seconds_to_send(*notice, view.context.policy());
    if (allowed == 0) return {Protect::no_notice, member.name + " cannot count on a notice"};
    double& seconds = seconds_by_machine[view.members.on_same_machine(member).front()];
    seconds += seconds_for(view, {member.id, bytes, member.objects}, assumed_rate);
    if (seconds <= allowed || advice.first != Protect::off) continue;
    advice = {
        Protect::short_notice,
        fmt::format("the machine of {} needs {} to send its data, and may get a notice of {}",
                    member.name, format_duration(from_seconds(seconds)), format_duration(*notice))};
  }
  return advice;
}

}  // namespace

void add_protection(const View& view, Status& status) {
  std::unordered_map<WorkerId, Causes> causes = find_causes(view);
  for (WorkerStatus& worker : status.workers) {
    const Member& member = *view.members.named(worker.name);
    describe(view, member, causes[member.id], worker);
  }
  auto [recommended, because] = recommend(view, status);
  const Protect mode = view.context.policy().protect;
  status.protection = {name_of(mode), name_of(recommended), recommended > mode ? because : ""};
}

}  // namespace sluice::core
