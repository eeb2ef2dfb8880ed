#include "coordinator/core/members/members.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/format.h"
#include "base/machine_id.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// A machine that is stopped, and not deleted, may come back under the same id.
constexpr Duration kKeptBeyondDeadline = 60s;
constexpr Duration kKeptWithoutDeadline = 10min;
constexpr Duration kLongestGapInWrites = 1s;
constexpr std::size_t kLongestHealthError = 512;
constexpr std::size_t kFormerMembersRemembered = 10'000;

}  // namespace

std::optional<std::string> Members::objection(const WorkerJoined& worker) const {
  if (by_name_.contains(worker.name)) {
    return fmt::format("a live worker is already named '{}'", worker.name);
  }
  if (!worker.bucket.empty() && bucket() != nullptr) {
    return fmt::format("the fleet parks in {} already", bucket()->bucket);
  }
  if (!worker.returning && worker.supervisor.empty() && is_blocked(worker.machine)) {
    const TimePoint until = blocked_.at(machine_key(worker.machine)).until;
    return fmt::format("machine '{}' has had its termination notice, and takes no worker for {}",
                       worker.machine, format_duration(until - context_.now()));
  }
  return {};
}

const Member& Members::add(const WorkerJoined& worker, Contact contact) {
  std::unique_ptr<Member>& slot = by_id_[worker.worker];
  if (slot) {
    remember_first_heard(*slot);
    remove_from_indexes(*slot);
  }
  if (!slot) slot = std::make_unique<Member>();
  Member& member = *slot;
  member.id = worker.worker;
  member.name = worker.name;
  member.machine = worker.machine;
  member.address = worker.address;
  member.memory = worker.memory;
  member.spill = worker.spill;
  member.limit = worker.memory + worker.spill;
  member.parking = worker.parking;
  member.has_own_store = worker.has_own_store;
  member.bucket = worker.bucket;
  if (member.is_bucket()) bucket_ = member.id;
  member.disk_rate = worker.disk_rate;
  member.supervisor = worker.supervisor;
  member.grace = worker.grace;
  member.spot = worker.grace.has_value();
  member.honours_reservations = worker.honours_reservations;
  member.joined_at = contact == Contact::connected ? context_.now() : kLongAgo;
  member.contact = contact;
  member.connected_at = context_.now();
  const auto former = former_members_.extract(member.id);
  const TimePoint heard_by = worker.returning ? others_heard_by_ : context_.now();
  member.first_heard_at = former ? former.mapped() : heard_by;

  in_order_.insert(std::ranges::lower_bound(in_order_, member.id, {}, &Member::id), &member);
  by_name_[member.name] = member.id;
  if (!member.machine.empty()) by_machine_[machine_key(member.machine)].insert(member.id);
  return member;
}

void Members::remove(WorkerId worker) {
  remember_first_heard(at(worker));
  remove_from_indexes(at(worker));
  by_id_.erase(worker);
  context_.request_plan();
}

void Members::remember_first_heard(const Member& member) {
  if (former_members_.size() == kFormerMembersRemembered) {
    former_members_.clear();
    others_heard_by_ = context_.now();
  }
  former_members_[member.id] = member.first_heard_at;
}

void Members::remove_from_indexes(const Member& member) {
  by_name_.erase(member.name);
  if (const auto it = by_machine_.find(machine_key(member.machine)); it != by_machine_.end()) {
    it->second.erase(member.id);
    if (it->second.empty()) by_machine_.erase(it);
  }
  in_order_.erase(std::ranges::lower_bound(in_order_, member.id, {}, &Member::id));
}

const Member* Members::find(WorkerId worker) const {
  const auto it = by_id_.find(worker);
  return it == by_id_.end() ? nullptr : it->second.get();
}

const Member* Members::named(const std::string& name) const {
  const auto it = by_name_.find(name);
  return it == by_name_.end() ? nullptr : find(it->second);
}

std::vector<WorkerId> Members::on_same_machine(const Member& member) const {
  const auto it = by_machine_.find(machine_key(member.machine));
  if (it == by_machine_.end()) return {member.id};
  return {it->second.begin(), it->second.end()};
}

void Members::on(const Usage& event) {
  Member& member = edit(event.worker);
  const auto basis_of_plans = [&member] {
    return std::tuple(member.bytes, member.limit, member.task_output_bytes, member.spill_rate,
                      member.usable_memory);
  };
  const auto planned_with = basis_of_plans();
  member.bytes = event.bytes;
  member.objects = event.objects;
  member.limit = member.memory + member.spill;
  if (event.most_room) member.limit = std::min(member.limit, event.bytes + *event.most_room);
  member.tasks = event.tasks;
  member.task_output_bytes = event.task_output_bytes;
  member.readers = event.readers;
  member.kept_up_by = event.kept_up_by;
  member.spill_rate = event.spill_rate;
  member.runs_service = event.runs_service;
  member.usable_memory = event.usable_memory;
  member.checkpoint_bytes = event.checkpoint_bytes;
  member.invalid_bytes = event.invalid_bytes;
  member.invalid_objects = event.invalid_objects;
  if (planned_with != basis_of_plans()) context_.request_plan();

  const bool was_being_written = std::exchange(member.is_being_written, event.is_being_written);
  if (!was_being_written && !event.is_being_written) return;
  if (!was_being_written && context_.now() - member.written_at > kLongestGapInWrites) {
    member.writes_began_at = context_.now();
  }
  member.written_at = context_.now();
}

void Members::on(const MachineIdentified& event) {
  Member& member = edit(event.worker);
  SLUICE_CHECK(member.machine.empty());
  member.machine = event.machine;
  by_machine_[machine_key(member.machine)].insert(member.id);
  if (member.at_risk) on(RiskHinted{member.id});
  context_.request_plan();
}

void Members::on(const SiteReported& event) {
  Member& member = edit(event.worker);
  member.zone = event.site.zone;
  member.shortest_notice = event.site.shortest_notice;
  context_.request_plan();
}

void Members::request_spill_rates() {
  for (const Member* member : in_order_) {
    if (!member->stays() || member->spill == 0 || member->spill_rate > 0) continue;
    if (!std::exchange(edit(member->id).spill_rate_is_requested, true))
      context_.issue(MeasureSpill{member->id});
  }
}

void Members::on(const Retiring& event) {
  edit(event.worker).retiring = event.retiring;
  context_.request_plan();
}

void Members::on(const RiskHinted& event) {
  for (const WorkerId id : on_same_machine(at(event.worker))) {
    Member& member = edit(id);
    if (std::exchange(member.at_risk, event.at_risk) == event.at_risk) continue;
    context_.request_plan();
    const std::string& name = member.name;
    if (event.at_risk) {
      context_.note(LogLevel::info, {"at_risk", name},
                    name + " gets data only when others lack room", "it is at risk of a notice");
    } else {
      context_.note(LogLevel::info, {"risk_over", name}, name + " is at risk no more");
    }
  }
}

void Members::on(const SourceHealth& event) {
  Member& member = edit(event.worker);
  const std::string why = printable(event.why.substr(0, kLongestHealthError));
  if (std::exchange(member.source_error, why).empty() == why.empty()) return;
  context_.request_plan();
  const std::string& name = member.name;
  if (why.empty()) {
    context_.note(LogLevel::info, {"notices_seen", name}, name + " can see notices again");
  } else {
    context_.note(LogLevel::warning, {"notices_unseen", name}, name + " cannot see notices", why);
  }
}

void Members::on(const BucketHealth& event) {
  Member& member = edit(event.worker);
  const std::string why = printable(event.why.substr(0, kLongestHealthError));
  if (std::exchange(member.bucket_error, why).empty() == why.empty()) return;
  context_.request_plan();
  const std::string& name = member.name;
  const std::string subject = member.is_bucket() ? "the coordinator" : name;
  if (why.empty()) {
    context_.note(LogLevel::info, {"bucket_usable", name}, subject + " can use the bucket again");
  } else {
    context_.note(LogLevel::error, {"bucket_unusable", name}, subject + " cannot use the bucket",
                  why);
  }
}

void Members::set_contact(WorkerId worker, Contact contact) {
  Member& member = edit(worker);
  member.contact = contact;
  if (contact == Contact::connected) member.connected_at = context_.now();
  context_.request_plan();
}

void Members::set_leaving(WorkerId worker, std::optional<TimePoint> rank) {
  Member& member = edit(worker);
  if (!std::exchange(member.leaving, rank.has_value())) {
    member.new_after = context_.now();
    member.awaits_spares = true;
  }
  member.rank = rank.value_or(context_.now());
}

void Members::set_awaits_spares(WorkerId leaver, bool awaits) {
  if (std::exchange(edit(leaver).awaits_spares, awaits) != awaits) context_.request_plan();
}

void Members::reserve(WorkerId worker, std::uint64_t room, std::uint64_t planned,
                      std::uint64_t promised) {
  Member& member = edit(worker);
  member.unreserved = room - promised;
  member.planned = planned;
  const std::uint64_t reserved = promised + member.incoming - member.incoming_spares;
  if (std::exchange(member.reserved, reserved) != reserved) {
    context_.issue(Reserve{worker, reserved});
  }
}

void Members::begin_incoming(WorkerId worker, std::uint64_t bytes, std::uint64_t unplanned) {
  Member& member = edit(worker);
  SLUICE_CHECK(bytes <= member.room() && unplanned <= member.unreserved);
  member.incoming += bytes;
  member.unreserved -= unplanned;
}

void Members::resize_incoming(WorkerId worker, std::uint64_t before, std::uint64_t after) {
  Member& member = edit(worker);
  SLUICE_CHECK(before <= member.incoming);
  member.incoming = member.incoming - before + after;
}

void Members::end_incoming(WorkerId worker, std::uint64_t bytes, bool is_arrived_object) {
  Member& member = edit(worker);
  SLUICE_CHECK(bytes <= member.incoming);
  member.incoming -= bytes;
  if (!is_arrived_object) return;
  member.bytes += bytes;
  ++member.objects;
}

void Members::block_machine(const std::string& machine, const Notice& notice) {
  Notices notices = is_blocked(machine) ? blocked_.at(machine_key(machine)).notices : Notices{};
  notices.add(notice, context_.now());
  keep(blocked_, machine_key(machine), std::move(notices));
}

void Members::unblock_machine(const std::string& machine, const std::string& source) {
  const auto it = blocked_.find(machine_key(machine));
  if (it != blocked_.end()) it->second.notices.withdraw(source);
}

std::vector<Notice> Members::notices_for(const std::string& machine) const {
  return kept_for(blocked_, machine_key(machine));
}

void Members::keep_for_successor(const Member& leaver, Notices notices) {
  notices.withdraw(kSchedulerSource);
  keep(for_successors_, leaver.supervisor, std::move(notices));
}

std::vector<Notice> Members::take_inherited_notices(const Member& successor) {
  std::vector<Notice> notices = kept_for(for_successors_, successor.supervisor);
  for_successors_.erase(successor.supervisor);
  std::ranges::move(notices_for(successor.machine), std::back_inserter(notices));
  return notices;
}

void Members::keep(KeptNotices& kept, const std::string& name, Notices notices) {
  if (name.empty()) return;
  const TimePoint now = context_.now();
  std::erase_if(kept, [&](const auto& entry) { return entry.second.until <= now; });
  const auto deadline = notices.deadline();
  kept[name] = {std::move(notices),
                deadline ? *deadline + kKeptBeyondDeadline : now + kKeptWithoutDeadline};
}

std::vector<Notice> Members::kept_for(const KeptNotices& kept, const std::string& name) const {
  const auto it = kept.find(name);
  if (it == kept.end()) return {};
  const auto& [notices, until] = it->second;
  return until > context_.now() ? notices.list(context_.now()) : std::vector<Notice>{};
}

}  // namespace sluice::core
