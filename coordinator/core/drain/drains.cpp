#include "coordinator/core/drain/drains.h"

#include <algorithm>

#include "base/format.h"
#include "coordinator/core/drain/fallback.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRepeatStockRequestAfter = 2s;
// Requests that are never answered must not pile up.
constexpr std::size_t kStockRequestsRemembered = 100'000;

// Of the leavers that hold an object, the one with the latest deadline is the surest to send it.
// One with no deadline is served last, so it sends only what no other one holds.
TimePoint rank_of(const Drain& drain) { return drain.notices.deadline().value_or(kLongAgo); }

}  // namespace

void Drains::notice(Member& member, const Notice& notice) {
  if (!notice.whole_machine) return notice_one(member, notice);
  state_.fleet.block_machine(member.machine, notice.time_left, state_.now);
  for (const WorkerId id : state_.fleet.on_same_machine(member))
    notice_one(state_.fleet.at(id), notice);
  if (member.machine.empty() || member.machine != state_.options.own_machine) return;
  for (auto& [worker, drain] : state_.drains) {
    if (const auto reason = reason_not_to_hold(drain)) end_hold(drain, *reason);
  }
}

void Drains::notice_one(Member& member, const Notice& notice) {
  const auto [it, opened] = state_.drains.try_emplace(member.id);
  Drain& drain = it->second;
  if (opened)
    drain = {.id = state_.options.last_drain + ++last_id_,
             .worker = member.id,
             .source = notice.source,
             .noticed_at = state_.now};
  const auto deadline_before = drain.notices.deadline();
  drain.notices.add(notice, state_.now);
  const auto deadline = drain.notices.deadline();
  state_.copies.open(member.id, rank_of(drain));
  if (opened || deadline != deadline_before) {
    state_.plan_is_stale = true;
    drain.source = notice.source;
    state_.out.note(
        LogLevel::info, {"notice", member.name, drain.id},
        fmt::format("{} has notice from {}, with {}", member.name, notice.source,
                    deadline ? format_duration(*deadline - state_.now) + " left" : "no deadline"));
  }

  if (opened) open_fallback(state_, drain);
  if (const auto reason = reason_not_to_hold(drain)) {
    end_hold(drain, *reason);
  } else if (opened) {
    state_.out.push(SetState{member.id, WorkerState::holding});
    if (state_.options.policy.while_holding == WhileHolding::pause) {
      state_.out.push(Admit{member.id, {.open = false}});
    }
  }
  if (!opened) return;
  member.leaving = true;
  sends_.stop_sending_to(member.id);
  take_stock(drain, false);
}

std::optional<std::string_view> Drains::reason_not_to_hold(const Drain& drain) const {
  if (drain.notices.start_at_once()) return "a notice without a deadline starts at once";
  if (state_.options.policy.hold == Hold::none) return "the policy is not to hold";
  if (state_.fleet.is_blocked(state_.options.own_machine, state_.now)) {
    return "the coordinator's own machine is leaving";
  }
  return {};
}

void Drains::end_hold(Drain& drain, std::string_view reason) {
  if (drain.state != WorkerState::holding) return;
  drain.state = WorkerState::draining;
  drain.starts_at = state_.now;
  state_.plan_is_stale = true;
  const std::string& name = state_.fleet.at(drain.worker).name;
  state_.out.note(LogLevel::info, {"start", name, drain.id}, name + " starts to drain",
                  std::string(reason));
  state_.out.push(SetState{drain.worker, WorkerState::draining});
  state_.out.push(Admit{drain.worker, {.open = false}});
}

void Drains::withdraw(const Member& member, const std::string& source) {
  const Drain* own = state_.drain_of(member.id);
  if (own == nullptr) return;
  std::vector<WorkerId> covered{member.id};
  if (own->notices.covers_machine(source)) {
    covered = state_.fleet.on_same_machine(member);
    const auto still_condemns = [&](const std::string& other) {
      return other != source && own->notices.covers_machine(other);
    };
    if (std::ranges::none_of(own->notices.sources(), still_condemns))
      state_.fleet.unblock_machine(member.machine);
  }

  for (const WorkerId id : covered) {
    Drain* drain = state_.drain_of(id);
    if (drain == nullptr) continue;
    Notices remaining = drain->notices;
    if (!remaining.withdraw(source)) continue;
    state_.plan_is_stale = true;
    if (remaining.empty()) {
      cancel(*drain);
    } else {
      drain->notices = std::move(remaining);
      drain->overdue &= drain->notices.deadline().value_or(TimePoint::max()) <= state_.now;
      state_.copies.open(id, rank_of(*drain));
    }
  }
}

void Drains::cancel(Drain& drain) {
  const WorkerId worker = drain.worker;
  sends_.stop_sending_from(worker);
  for (const auto& object : state_.copies.close_as_safe(worker)) sends_.settle(object, false);
  state_.fleet.at(worker).leaving = false;
  state_.out.push(SetState{worker, WorkerState::running});
  state_.out.push(Admit{worker, {}});
  reports_.close(drain, DrainOutcome::cancelled);
  state_.drains.erase(worker);
}

void Drains::lose(const Member& member) {
  const WorkerId worker = member.id;
  if (Drain* drain = state_.drain_of(worker)) {
    sends_.stop_sending_from(worker);
    std::vector<ObjectInfo> lost = state_.copies.close_as_gone(worker);
    const bool whole =
        lost.empty() && drain->immovable.empty() && (drain->listed || member.usage.objects == 0);
    reports_.close(*drain, whole ? DrainOutcome::complete : DrainOutcome::partial, std::move(lost));
  } else {
    reports_.vanish(member);
  }
  // What went there is not saved after all. The host lists it again where a leaver still has it.
  if (!member.leaving) {
    for (auto& [id, drain] : state_.drains) drain.delivered.erase(worker);
  }
  forget(worker);
}

void Drains::release(Drain& drain) {
  const WorkerId worker = drain.worker;
  sends_.stop_sending_from(worker);
  state_.copies.close_as_gone(worker);
  state_.out.push(Release{worker});
  reports_.close(drain, drain.immovable.empty() ? DrainOutcome::complete : DrainOutcome::partial);
  forget(worker);
}

void Drains::forget(WorkerId worker) {
  sends_.stop_sending_to(worker);
  state_.drains.erase(worker);
  state_.fleet.remove(worker);
  state_.plan_is_stale = true;
}

void Drains::take_stock(Drain& drain, bool last_check) {
  const CommandId id = state_.out.next_id();
  if (!drain.stock_request) drain.stock_request = {.first_id = id, .last_check = last_check};
  drain.stock_request->repeat_at = state_.now + kRepeatStockRequestAfter;
  stock_requests_[id] = drain.worker;
  if (stock_requests_.size() > kStockRequestsRemembered)
    stock_requests_.erase(stock_requests_.begin());
  state_.out.push(TakeStock{id, drain.worker});
}

void Drains::stock_taken(CommandId id) {
  const auto request = stock_requests_.extract(id);
  Drain* drain = request ? state_.drain_of(request.mapped()) : nullptr;
  if (drain == nullptr || !drain->stock_request || id < drain->stock_request->first_id) return;
  const bool last_check = std::exchange(drain->stock_request, {})->last_check;
  drain->listed = true;
  state_.plan_is_stale = true;
  if (last_check && may_go(*drain)) return release(*drain);
  advance(*drain);
}

void Drains::list(const ObjectsListed& listed) {
  Drain* drain = state_.drain_of(listed.worker);
  if (drain == nullptr) return;
  for (const ObjectInfo& object : listed.objects) {
    if (drain->immovable.has(object)) continue;
    if (const auto older = state_.copies.add(listed.worker, object)) sends_.settle(*older, false);
  }
  // A long listing is not a lost request.
  if (drain->stock_request && !drain->listed) {
    drain->stock_request->repeat_at = state_.now + kRepeatStockRequestAfter;
  }
  state_.plan_is_stale = true;
}

void Drains::list_stuck(const ObjectsStuck& immovable) {
  Drain* drain = state_.drain_of(immovable.worker);
  if (drain == nullptr) return;
  for (const ObjectInfo& object : immovable.objects) {
    if (const auto settled = state_.copies.settle({object.key, object.version}))
      sends_.settle(*settled, false);
    if (drain->immovable.add(object, immovable.cause)) {
      const std::string& name = state_.fleet.at(immovable.worker).name;
      state_.out.note(LogLevel::warning, {"stuck", name, drain->id},
                      fmt::format("{} cannot save {}", name, object.key), immovable.cause);
    }
  }
  state_.plan_is_stale = true;
}

void Drains::drop_stuck(const ObjectsDropped& dropped) {
  for (auto& [worker, drain] : state_.drains) {
    if (drain.immovable.empty()) continue;
    for (const ObjectRef& object : dropped.objects) drain.immovable.drop(object);
    if (drain.immovable.empty()) advance(drain);
  }
}

void Drains::save(const ObjectsSaved& saved) {
  Member* receiver = state_.fleet.find(saved.to);
  if (receiver == nullptr) return;
  for (const ObjectRef& object : saved.objects) {
    const auto settled = receiver->leaving ? state_.copies.hand_over(object, saved.to)
                                           : state_.copies.settle(object);
    if (!settled) continue;
    receiver->usage.bytes += settled->size;
    ++receiver->usage.objects;
    Drain::Delivered& delivered = state_.drains.at(settled->sender).delivered[saved.to];
    if (delivered.receiver.empty()) delivered.receiver = receiver->name;
    delivered.bytes += settled->size;
    sends_.settle(*settled, settled->send == saved.send);
  }
}

bool Drains::may_go(const Drain& drain) const {
  const Member& member = state_.fleet.at(drain.worker);
  const TimePoint deadline = drain.notices.deadline().value_or(TimePoint::max());
  const TimePoint due = deadline - margin_of(drain.notices, state_.options.policy);
  return drain.state == WorkerState::draining && state_.copies.stock(drain.worker).empty() &&
         !member.link.in.carries_data() &&
         ((member.usage.tasks == 0 && drain.immovable.empty()) || state_.now >= due) &&
         (member.usage.readers == 0 || state_.now >= deadline);
}

void Drains::advance(Drain& drain) {
  if (drain.stock_request) {
    if (state_.now >= drain.stock_request->repeat_at) take_stock(drain, false);
  } else if (may_go(drain)) {
    take_stock(drain, true);
  }

  const auto deadline = drain.notices.deadline();
  const bool unsaved = state_.copies.stock(drain.worker).objects > 0;
  if (deadline && state_.now >= *deadline && unsaved && drain.listed && !drain.overdue) {
    drain.overdue = true;
    reports_.publish_overdue(drain);
  }
}

TimePoint Drains::wake_at(const Drain& drain) const {
  TimePoint earliest = TimePoint::max();
  const auto consider = [&](TimePoint time) {
    if (time > state_.now) earliest = std::min(earliest, time);
  };
  if (const auto deadline = drain.notices.deadline()) {
    consider(*deadline);
    consider(*deadline - margin_of(drain.notices, state_.options.policy));
  }
  if (drain.state == WorkerState::holding && drain.starts_at) consider(*drain.starts_at);
  return earliest;
}

}  // namespace sluice::core
