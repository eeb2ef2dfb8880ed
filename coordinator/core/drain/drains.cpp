#include "coordinator/core/drain/drains.h"

#include <algorithm>

#include "base/format.h"
#include "base/machine_id.h"
#include "coordinator/core/drain/hold.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;
using Purpose = Drain::PendingSync::Purpose;

constexpr Duration kRepeatSyncAfter = 2s;
// A notice that is repeated differs by this much, from the time that messages take.
constexpr Duration kDeadlineJitter = 50ms;
// No sample shows what a forced move takes, so it gets this long, and what its bytes need at this
// rate.
constexpr Duration kForcedMoveTakes = 5s;
constexpr double kForcedMoveRate = 50e6;
// The source of a restored drain's notice. No real source has an empty name.
constexpr const char* kRecordSource = "";

// A machine may outlive an assumed deadline, unless the operator wants it gone too.
bool ends_at_deadline(const Notices& notices) {
  return notices.is_firm() || std::ranges::count(notices.sources(), kOperatorSource) > 0;
}

}  // namespace

const Drain* Drains::find(WorkerId worker) const {
  const auto it = drains_.find(worker);
  return it == drains_.end() ? nullptr : &it->second;
}

void Drains::notice(WorkerId worker, const Notice& notice) {
  notice_machine(worker, notice, {});
  if (!is_coordinator_source(notice.source)) drains_.at(worker).own_sources.insert(notice.source);
}

void Drains::notice_solo_drain(WorkerId worker) {
  if (find(worker) != nullptr) return;
  notice_worker(worker, {kPeersSource}, {});
  for (const WorkerId id : members_.on_same_machine(members_.at(worker))) {
    if (id != worker) members_.suspect_missed_notice(id);
  }
}

void Drains::inherit_notices(WorkerId worker) {
  for (const Notice& notice : members_.take_inherited_notices(members_.at(worker))) {
    notice_worker(worker, notice, {});
  }
}

void Drains::share_machine_notices(WorkerId worker) {
  std::vector<Notice> notices = members_.notices_for(members_.at(worker).machine);
  if (const Drain* drain = find(worker)) {
    std::ranges::copy_if(drain->notices.list(context_.now()), std::back_inserter(notices),
                         &Notice::whole_machine);
    // The record names the machine.
    reports_.remember(*drain);
  }
  for (const Notice& notice : notices) notice_machine(worker, notice, {});
}

void Drains::notice_machine(WorkerId worker, const Notice& notice, Duration heard_ago) {
  if (!notice.whole_machine) return notice_worker(worker, notice, heard_ago);
  const Member& member = members_.at(worker);
  members_.block_machine(member.machine, notice);
  for (const WorkerId id : members_.on_same_machine(member)) notice_worker(id, notice, heard_ago);
  if (!is_same_machine(member.machine, context_.options().own_machine)) return;
  for (auto& [id, drain] : drains_) end_hold_if_due(drain);
}

void Drains::notice_worker(WorkerId worker, const Notice& notice, Duration heard_ago) {
  const auto [it, is_new] = drains_.try_emplace(worker);
  Drain& drain = it->second;
  if (is_new) drain = {.id = reports_.next_id(), .worker = worker, .noticed_at = context_.now()};
  const auto deadline_before = drain.notices.deadline();
  const bool was_firm = drain.notices.is_firm();
  drain.notices.add(notice, context_.now(), heard_ago);
  const auto deadline = drain.notices.deadline();
  const bool is_repeat = deadline == deadline_before ||
                         (deadline_before && *deadline_before - *deadline < kDeadlineJitter);
  if (!is_new && is_repeat && drain.notices.is_firm() == was_firm) {
    context_.request_plan();
    end_hold_if_due(drain);
    return;
  }

  if (is_new || !is_repeat) drain.source = notice.source;
  const std::string& name = members_.at(worker).name;
  context_.note(
      LogLevel::info, {"notice", name, drain.id},
      fmt::format("{} has notice from {}, with {}", name, notice.source,
                  deadline ? format_duration(*deadline - context_.now()) +
                                 (drain.notices.is_firm() ? " left, which is firm"
                                                          : " left, which is only assumed")
                           : "no deadline"));
  if (is_new) {
    drain.objects_are_unknown = members_.at(worker).contact == Contact::joining;
    return open(drain);
  }
  update_rank(drain);
  if (!end_hold_if_due(drain)) reports_.remember(drain);
}

void Drains::restore(const DrainRecord& record) {
  const DrainReport& report = record.report;
  Drain& drain = drains_[record.worker];
  const bool is_first_word =
      drain.id == 0 && members_.at(record.worker).contact == Contact::joining;
  if (drain.id != 0) reports_.discard(drain.id);
  drain.notices.withdraw(kRecordSource);
  drain = {.id = reports_.reopen(record),
           .worker = record.worker,
           .phase = record.hold_is_over ? Phase::sending : Phase::holding,
           .source = report.source,
           .noticed_at = std::min(reports_.time_of(report.noticed_at), context_.now()),
           .notices = std::move(drain.notices)};
  drain.objects_are_unknown = is_first_word || record.objects_are_unknown;
  drain.outlook.estimate = report.estimated_seconds;
  if (report.first_byte_at) drain.first_byte_at = reports_.time_of(*report.first_byte_at);
  if (record.hold_is_over) drain.outlook.starts_at = drain.first_byte_at.value_or(context_.now());

  drain.is_restored = true;
  drain.copied_early_before = report.copied_early_bytes;
  drain.restarted_tasks = report.restarted_tasks;
  drain.restarted_shuffles = report.restarted_shuffles;
  Notice notice{.source = kRecordSource, .firm = report.deadline_is_firm};
  if (report.deadline) {
    notice.time_left = std::max(reports_.time_of(*report.deadline) - context_.now(), Duration{});
  }
  drain.notices.add(notice, context_.now(),
                    record.notice_length - notice.time_left.value_or(Duration{}));
  open(drain);
}

void Drains::open(Drain& drain) {
  drain.sync = {.purpose = Purpose::listing};
  update_rank(drain);
  changed_.insert(drain.worker);
  sends_.forget(drain.worker);
  sends_.stop_sending_to(drain.worker);
  // The leaver may have to drain alone before the first plan is made.
  if (context_.options().solo_drains) {
    context_.issue(Fallback{drain.worker, drain.notices.list(context_.now())});
  }
  copies_.list(drain.worker);
  if (!end_hold_if_due(drain)) {
    tell_leaver(drain);
    reports_.remember(drain);
  }
  sync(drain, Purpose::listing);
}

void Drains::reconcile(const Resumed& event) {
  const WorkerId worker = event.worker;
  // A core that has been in touch with the worker knows better than what the worker has learnt.
  const bool was_known = members_.at(worker).contact == Contact::disconnected;
  std::vector<Notice> standing = event.own;
  if (!was_known) standing.insert(standing.end(), event.learnt.begin(), event.learnt.end());

  // The worker's own word on the time left replaces the record's, which rests on wall clocks. The
  // notice keeps its length, and so the drain its margin.
  std::set<std::string> withdrawn;
  Duration heard_ago{};
  if (const auto it = drains_.find(worker); it != drains_.end()) {
    Drain& drain = it->second;
    withdrawn = drain.own_sources;
    withdrawn.insert({kRecordSource, kPeersSource});
    Duration least_left = drain.notices.length();
    for (const Notice& notice : standing) {
      least_left = std::min(least_left, notice.time_left.value_or(least_left));
    }
    if (!was_known) heard_ago = drain.notices.length() - least_left;
  }
  for (const Notice& notice : standing) notice_machine(worker, notice, heard_ago);
  // The worker's machine may have had a notice while the worker was no member.
  for (const Notice& notice : members_.notices_for(members_.at(worker).machine)) {
    notice_worker(worker, notice, heard_ago);
  }
  for (const Notice& notice : event.own) {
    drains_.at(worker).own_sources.insert(notice.source);
    withdrawn.erase(notice.source);
  }
  for (const std::string& source : withdrawn) withdraw(worker, source);
}

void Drains::resume(WorkerId worker) {
  const auto it = drains_.find(worker);
  if (it == drains_.end()) {
    context_.issue(SetState{worker, WorkerState::running});
    return context_.issue(Admit{worker, {}});
  }
  Drain& drain = it->second;
  drain.objects_are_unknown = false;
  if (!end_hold_if_due(drain)) tell_leaver(drain);
  reports_.remember(drain);
  if (drain.sync) sync(drain, drain.sync->purpose);
}

void Drains::withdraw(WorkerId worker, const std::string& source) {
  if (find(worker) == nullptr) return;
  Drain* const own = &drains_.at(worker);
  own->own_sources.erase(source);
  std::vector<WorkerId> covered{worker};
  if (own->notices.covers_machine(source)) {
    const Member& member = members_.at(worker);
    covered = members_.on_same_machine(member);
    // A notice for a machine stands until the last of the workers that heard it has withdrawn it.
    const auto has_heard = [&](WorkerId id) {
      return find(id) != nullptr && at(id).own_sources.contains(source);
    };
    if (std::ranges::any_of(covered, has_heard)) return;
    members_.unblock_machine(member.machine, source);
  }
  for (const WorkerId id : covered) {
    const auto it = drains_.find(id);
    if (it == drains_.end()) continue;
    Drain& drain = it->second;
    Notices remaining = drain.notices;
    if (!remaining.withdraw(source)) continue;
    if (remaining.empty()) {
      close(id, Ending::cancelled);
      continue;
    }
    drain.notices = std::move(remaining);
    const std::string other = drain.notices.sources().back();
    if (drain.source == source && other != kRecordSource) drain.source = other;
    const bool has_time = drain.notices.deadline().value_or(TimePoint::max()) > context_.now();
    if (drain.phase == Phase::overdue && has_time) drain.phase = Phase::sending;
    update_rank(drain);
    reports_.remember(drain);
  }
}

void Drains::close(WorkerId worker, Ending ending) {
  sends_.stop_sending_from(worker);
  if (ending == Ending::released) context_.issue(Release{worker});
  if (ending == Ending::cancelled) {
    context_.issue(SetState{worker, WorkerState::running});
    context_.issue(Admit{worker, {}});
  }
  reports_.close(drains_.extract(worker).mapped(), ending);
  sends_.forget(worker);
  context_.request_plan();
  if (ending != Ending::cancelled) return;
  members_.set_leaving(worker, std::nullopt);
  changed_.insert(worker);
}

// Of the leavers that hold an object, the one with the latest deadline is the surest to send it.
// One with no deadline is served last, and one that has not answered yet cannot send at all.
void Drains::update_rank(const Drain& drain) {
  const TimePoint rank = drain.notices.deadline().value_or(kLongAgo);
  members_.set_leaving(drain.worker, drain.listed() ? rank : TimePoint::min());
  context_.request_plan();
}

// This is the only place where a hold ends. It returns whether the hold has just ended.
bool Drains::end_hold_if_due(Drain& drain) {
  if (drain.phase != Phase::holding) return false;
  const UnsafeObjects unsafe = copies_.unsafe_on(drain.worker);
  if (unsafe.objects == 0) drain.unsafe_since.reset();
  if (unsafe.objects > 0 && !drain.unsafe_since) drain.unsafe_since = context_.now();
  auto reason = reason_to_end_hold(drain, context_, members_, links_.at(drain.worker), unsafe);
  if (!reason) return false;
  drain.phase = Phase::sending;
  drain.outlook.starts_at = context_.now();
  context_.request_plan();
  const std::string& name = members_.at(drain.worker).name;
  context_.note(LogLevel::info, {"start", name, drain.id}, name + " starts to drain",
                std::move(*reason));
  reports_.remember(drain);
  tell_leaver(drain);
  return true;
}

// While the leaver takes work, each plan sets its gate.
void Drains::tell_leaver(const Drain& drain) {
  context_.issue(SetState{drain.worker, drain.state()});
  if (!takes_work(drain, context_.policy())) context_.issue(Admit{drain.worker, {.open = false}});
}

void Drains::follow_plan(WorkerId worker, Outlook outlook) {
  Drain& drain = drains_.at(worker);
  if (drain.phase != Phase::holding) outlook.starts_at = drain.outlook.starts_at;
  if (drain.first_byte_at || !outlook.estimate) outlook.estimate = drain.outlook.estimate;
  drain.outlook = std::move(outlook);
  force_moves_if_due(drain);
  advance(worker);
  // Early copies may be all that changes hands.
  if (drain.phase != Phase::holding && sends_.history(worker).copied_early_bytes > 0)
    note_first_byte(worker);
}

void Drains::force_moves_if_due(Drain& drain) {
  const auto deadline = drain.notices.deadline();
  if (drain.moves_are_forced || drain.immovable_because.empty() || !deadline) return;
  const auto bytes = copies_.unsafe_on(drain.worker).forcible_bytes;
  if (!bytes || members_.at(drain.worker).suspect()) return;
  const Duration needed =
      kForcedMoveTakes + from_seconds(static_cast<double>(*bytes) / kForcedMoveRate);
  if (context_.now() + needed < *deadline) return;
  drain.moves_are_forced = true;
  context_.issue(ForceMoves{drain.worker});
}

void Drains::replace(WorkerId worker, const Member& replacement) {
  drains_.at(worker).replacement = replacement.name;
  members_.set_replacement(worker, replacement);
  advance(worker);
}

void Drains::note_first_byte(WorkerId worker) {
  const auto it = drains_.find(worker);
  if (it == drains_.end() || it->second.first_byte_at) return;
  it->second.first_byte_at = context_.now();
  reports_.remember(it->second);
}

void Drains::on(const CopiesReported& event) {
  for (const WorkerId holder : event.holders) {
    const auto it = drains_.find(holder);
    if (it == drains_.end() || event.objects.empty()) continue;
    Drain& drain = it->second;
    // A long listing is not a lost Sync.
    if (!drain.listed()) drain.sync->repeat_at = context_.now() + kRepeatSyncAfter;
    const std::string& cause = event.immovable_because;
    if (cause.empty()) continue;
    if (drain.immovable_because == cause && drain.immovability == event.immovability) continue;
    drain.immovable_because = cause;
    drain.immovability = event.immovability;
    const std::string& name = members_.at(holder).name;
    const std::string& key = event.objects.front().key;
    if (event.immovability == Immovability::until_forced) {
      context_.note(LogLevel::info, {"deferred", name, drain.id},
                    fmt::format("{} does not move {} yet", name, key), cause);
    } else {
      context_.note(LogLevel::warning, {"stuck", name, drain.id},
                    fmt::format("{} cannot save {}", name, key), cause);
    }
  }
}

void Drains::on(const CostsUnknown& event) {
  const auto it = drains_.find(event.worker);
  if (it == drains_.end() || std::exchange(it->second.costs_are_unknown, true)) return;
  context_.request_plan();
}

void Drains::on(const WorkRestarted& event) {
  const auto it = drains_.find(event.worker);
  if (it == drains_.end()) return;
  Drain& drain = it->second;
  drain.restarted_tasks += event.tasks;
  drain.restarted_shuffles += event.shuffles;
  const std::string& name = members_.at(event.worker).name;
  context_.note(LogLevel::info, {"restarted", name, drain.id},
                event.shuffles > 0 ? count_of(event.shuffles, "shuffle") + " must start again"
                                   : count_of(event.tasks, "task") + " must start again",
                name + " will be gone too soon");
  reports_.remember(drain);
}

void Drains::sync(Drain& drain, Purpose purpose) {
  const CommandId id = context_.next_id();
  if (!drain.sync) drain.sync = {.purpose = purpose};
  if (drain.sync->first_id == 0) drain.sync->first_id = id;
  drain.sync->repeat_at = context_.now() + kRepeatSyncAfter;
  context_.issue(Sync{id, drain.worker, purpose == Purpose::last_check});
}

bool Drains::on(const Synced& event) {
  const auto it = drains_.find(event.worker);
  if (it == drains_.end()) return false;
  Drain& drain = it->second;
  if (!drain.sync || event.id < drain.sync->first_id) return false;
  const Purpose purpose = std::exchange(drain.sync, {})->purpose;
  if (purpose == Purpose::last_check && may_go(drain)) return true;
  update_rank(drain);
  // Whatever notices the leaver has, it has reported by now.
  withdraw(event.worker, kPeersSource);
  advance(event.worker);
  return false;
}

bool Drains::may_go(const Drain& drain) const {
  const Member& leaver = members_.at(drain.worker);
  if (drain.phase == Phase::holding || leaver.suspect()) return false;
  const TimePoint now = context_.now();
  const TimePoint deadline = drain.notices.deadline().value_or(TimePoint::max());
  const bool in_margin = now >= deadline - margin_of(drain.notices, context_.policy());
  if (now >= deadline && is_stranded(drain)) return true;
  if (leaver.runs_service && (now < deadline || !ends_at_deadline(drain.notices))) return false;
  // This runs at every receipt, so the cheap reasons come first.
  const Link& link = links_.at(drain.worker);
  if (leaver.has_work() || link.in.carries_data() || (link.out.carries_data() && !in_margin)) {
    return false;
  }
  if (leaver.awaits_spares && copies_.protects() && !in_margin) return false;
  const UnsafeObjects unsafe = copies_.unsafe_on(drain.worker);
  if (unsafe.any_movable) return false;
  const bool is_placed = !copies_.has_surplus_early_copy(drain.worker) &&
                         (!unsafe.any_may_move || drain.outlook.early_copies_are_final);
  return (in_margin || (is_placed && !unsafe.any_immovable)) &&
         (leaver.readers == 0 || now >= deadline);
}

// Only a signal or the engine asks a process to exit. It may outlive any other deadline, as when a
// time limit is extended, and so it keeps its sole copies.
bool Drains::is_stranded(const Drain& drain) const {
  const auto asks_for_exit = [](const std::string& source) {
    return source == kSignalSource || source == kSchedulerSource;
  };
  if (!context_.options().releases_stranded || links_.at(drain.worker).out.carries_data() ||
      std::ranges::none_of(drain.notices.sources(), asks_for_exit)) {
    return false;
  }
  if (std::ranges::none_of(members_.all(), &Member::stays)) return true;
  const UnsafeObjects unsafe = copies_.unsafe_on(drain.worker);
  return unsafe.bytes > 0 && drain.outlook.bytes_without_room >= unsafe.bytes &&
         !members_.at(drain.worker).has_work();
}

void Drains::advance(WorkerId worker) {
  const auto it = drains_.find(worker);
  if (it == drains_.end() || members_.at(worker).suspect()) return;
  Drain& drain = it->second;
  end_hold_if_due(drain);
  if (drain.sync) {
    if (context_.now() >= drain.sync->repeat_at) sync(drain, drain.sync->purpose);
  } else if (may_go(drain)) {
    if (takes_work(drain, context_.policy())) context_.issue(Admit{worker, {.open = false}});
    sync(drain, Purpose::last_check);
  }

  if (drain.phase != Phase::sending || !drain.listed()) return;
  if (context_.now() < drain.notices.deadline().value_or(TimePoint::max())) return;
  const auto unsaved = copies_.balance(members_.at(worker), false).unsaved;
  if (std::ranges::all_of(unsaved, &CopySet::immovable)) return;
  drain.phase = Phase::overdue;
  reports_.publish_overdue(drain);
}

TimePoint Drains::wake_at(const Drain& drain) const {
  TimePoint earliest = TimePoint::max();
  const auto consider = [&](TimePoint time) {
    if (time > context_.now()) earliest = std::min(earliest, time);
  };
  if (const auto deadline = drain.notices.deadline()) {
    consider(*deadline);
    consider(*deadline - margin_of(drain.notices, context_.policy()));
  }
  if (drain.phase == Phase::holding && drain.outlook.starts_at) consider(*drain.outlook.starts_at);
  return earliest;
}

}  // namespace sluice::core
