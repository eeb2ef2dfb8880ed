#include "coordinator/core/machines/reconciler.h"

#include <algorithm>
#include <unordered_set>

#include "base/format.h"
#include "coordinator/core/machines/unmatched.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kShortestListingGap = 500ms;
constexpr Duration kFirstTerminateRetry = 1s;
constexpr Duration kLongestTerminateRetry = 60s;

Duration backoff(Duration first, std::uint32_t calls) {
  if (first >= kLongestTerminateRetry) return first;
  return std::min(first * (1 << std::min(calls - 1, 10U)), kLongestTerminateRetry);
}

}  // namespace

Reconciler::Reconciler(Context& context, const View& view, MachineTable& machines,
                       Launcher& launcher, GiveUp give_up)
    : context_(context),
      view_(view),
      machines_(machines),
      launcher_(launcher),
      give_up_(std::move(give_up)),
      options_(context.options().ledger) {}

void Reconciler::run() {
  const Duration patience = options_.fleet.boot_timeout;
  while (!queries_.empty() && context_.now() - queries_.front().lost_at >= patience) {
    close_query(false);
  }
  review_unmatched(machines_, view_);
  for (Machine& machine : machines_.all()) {
    if (machine.state == MachineState::booting) review_boot(machine);
    if (machine.awaits_return && context_.now() >= machine.spared_until()) {
      machines_.enter(machine, MachineState::terminating);
    }
    // Ending it before that listing would make a failure look like a preemption.
    if (machine.state == MachineState::terminating && !machine.awaits_return &&
        context_.now() >= machine.terminate_at &&
        std::ranges::count(queries_, machine.number, &LostTasksQuery::machine) == 0) {
      terminate(machine);
    }
  }

  if (context_.now() < list_at()) return;
  has_tried_listing_ |= open_listing_.has_value();
  open_listing_ = context_.next_id();
  asked_at_ = context_.now();
  list_soon_ = false;
  context_.issue(ListMachines{*open_listing_});
}

void Reconciler::review_boot(Machine& machine) {
  const Duration patience = options_.fleet.boot_timeout;
  if (context_.now() - machine.since < patience) return;
  const Member* unmatched = view_.members.find(machine.unmatched.worker);
  // An unmatched worker that was given up, or that an earlier run knew, may yet return.
  const bool awaits_worker = !machine.rejoining && context_.now() < machine.spared_until();
  if (unmatched == nullptr && !awaits_worker) {
    launcher_.never_joined(machine);
    return end(machine, "no worker joined within " + format_duration(patience));
  }

  machine.slow = !machine.unmatched.is_presumed;
  if (unmatched == nullptr || std::exchange(machine.is_overdue, true)) return;
  context_.note(LogLevel::warning, {"unmatched", machine.id},
                fmt::format("machine {} is kept beyond its boot timeout", machine.id),
                describe_mismatch(*unmatched, machine));
}

TimePoint Reconciler::list_at() const {
  if (open_listing_) return asked_at_ + std::max(options_.fleet.boot_timeout, lag());
  if (!has_tried_listing_) return context_.now();
  const Duration gap = options_.fleet.reconcile_every;
  return asked_at_ + (list_soon_ ? std::min(gap, kShortestListingGap) : gap);
}

void Reconciler::listed(const MachinesListed& listing) {
  if (listing.id != open_listing_) return;
  open_listing_.reset();
  has_tried_listing_ = true;
  if (std::exchange(listing_error_, listing.error) != listing.error && !listing.error.empty()) {
    context_.note(LogLevel::warning, {"list_failed"}, "cannot list the machines", listing.error);
  }
  if (!listing.error.empty()) return;

  for (const ListedMachine& listed : listing.machines) {
    if (!listed.token.empty()) launcher_.recognise(listed.token, listed.id);
  }
  const bool all_ids_known = !machines_.has_open_request();
  std::unordered_set<std::string> keys;
  // `present` has taken every name that is listed as an id.
  const auto is_listed = [&](const Machine& machine) {
    return !machine.goes_by_name && keys.contains(machine_key(machine.id));
  };
  bool unknown_are_listed = false;
  for (const ListedMachine& listed : listing.machines) {
    keys.insert(machine_key(listed.id));
    present(listed, all_ids_known);
    const Machine* machine = machines_.with_id(listed.id);
    unknown_are_listed |= listed.token.empty() && (machine == nullptr || !machine->managed());
  }

  while (!queries_.empty() && queries_.front().lost_at <= asked_at_) {
    const Machine* machine = machines_.with_number(queries_.front().machine);
    close_query(machine == nullptr || !is_listed(*machine));
  }
  for (Machine& machine : machines_.all()) {
    if (machine.state == MachineState::requested) {
      review_doubt(machine, unknown_are_listed);
    } else if (machine.state != MachineState::gone && !is_listed(machine)) {
      absent(machine);
    }
  }
}

void Reconciler::present(const ListedMachine& listed, bool all_ids_known) {
  if (is_same_machine(listed.id, context_.options().own_machine)) return;
  Machine* machine = machines_.with_id(listed.id);
  const bool known = machine != nullptr && machine->managed();
  if (!known && options_.fleet.adopt && all_ids_known) {
    machine = &machines_.adopt(listed.id, "adopted from the provider's list");
  }
  if (machine == nullptr) return;
  machine->ever_listed = true;
  machines_.spell_as_provider(*machine, listed.id);

  const bool same = listed.token.empty() ? all_ids_known : listed.token == machine->token;
  if (!known || !same || machine->state != MachineState::gone || machine->since > asked_at_) return;
  // One of two listings was stale. A wait shows which.
  if (machine->is_untouched()) return machines_.enter(*machine, MachineState::booting);
  machine->terminate_at = context_.now() + lag();
  machines_.enter(*machine, MachineState::terminating);
}

void Reconciler::absent(Machine& machine) {
  if (asked_at_ < machine.identified_at) return;
  if (!machine.workers.empty()) {
    // A listing may be wrong, so a worker that may be alive keeps its data until its lease ends.
    const auto has_time_left = [&](const Member& member) {
      const Drain* drain = view_.drains.find(member.id);
      if (view_.leases.is_overdue(member.id)) return false;
      return drain == nullptr || drain->notices.deadline().value_or(TimePoint::max()) > asked_at_;
    };
    const bool taken = machine.ever_listed && !machines_.any_worker(machine, has_time_left);
    if (!taken && !(options_.trusts_listing && machine.managed())) return;
    machine.end_reason = "the provider no longer lists it";
    close(machine);
    for (const WorkerId worker : std::set(machine.workers)) give_up_(worker);
    return;
  }

  // A new machine may be missing from listings for a while, even after one has shown it.
  const Duration age = asked_at_ - machine.identified_at;
  const bool expected = machine.terminate_accepted && machine.left_in_order;
  const bool would_show =
      machine.ever_listed || machine.terminate_accepted || age >= options_.fleet.boot_timeout;
  if (!expected && (age < lag() || !would_show)) return;
  if (machine.state == MachineState::booting) {
    machine.end_reason = machine.rejoining ? "its workers did not return after a restart"
                                           : "it went before a worker had joined";
    launcher_.never_joined(machine);
  }
  close(machine);
}

void Reconciler::review_doubt(Machine& request, bool unknown_are_listed) {
  if (!request.in_doubt) return;
  request.may_be_listed = unknown_are_listed;
  if (unknown_are_listed || asked_at_ < std::max(request.since, request.call_ends_by) + lag())
    return;
  request.end_reason = "it failed: " + request.error;
  machines_.enter(request, MachineState::gone);
}

void Reconciler::report_lost_tasks(ReportTasks report, Machine& machine) {
  report.tasks.preempted |= machine.state == MachineState::gone;
  const bool provider_knows = options_.has_provider && (machine.managed() || machine.ever_listed);
  if (report.tasks.preempted || !provider_knows) return this->report(std::move(report));
  queries_.push_back({std::move(report), machine.number, context_.now()});
  list_soon_ = true;
}

void Reconciler::withdraw_lost_tasks(WorkerId worker) {
  std::erase_if(queries_, [&](const LostTasksQuery& one) { return one.report.worker == worker; });
}

void Reconciler::close_query(bool preempted) {
  LostTasksQuery query = std::move(queries_.front());
  queries_.pop_front();
  query.report.tasks.preempted = preempted;
  report(std::move(query.report));
}

void Reconciler::report(ReportTasks report) {
  LostTasks& tasks = report.tasks;
  tasks.max_requeues =
      tasks.preempted ? options_.fleet.requeue_preempted : options_.fleet.requeue_failed;
  context_.note(LogLevel::warning,
                {tasks.preempted ? "tasks_preempted" : "tasks_failed", tasks.worker},
                fmt::format("{} tasks {} on {}", tasks.count,
                            tasks.preempted ? "preempted" : "failed", tasks.worker),
                tasks.preempted ? "its machine is gone" : "its machine is not known to be gone");
  context_.issue(std::move(report));
}

void Reconciler::end(Machine& machine, std::string end_reason) {
  machine.end_reason = std::move(end_reason);
  if (!machine.managed() || machine.has_id(context_.options().own_machine)) {
    return machines_.enter(machine, MachineState::gone);
  }
  machines_.enter(machine, MachineState::terminating);
  context_.note(machine.left_in_order ? LogLevel::info : LogLevel::warning,
                {"terminate", machine.id},
                fmt::format("machine {} is to be terminated{}", machine.id,
                            machine.awaits_return ? ", unless a worker returns" : ""),
                machine.end_reason);
}

void Reconciler::terminate(Machine& machine) {
  ++machine.terminate_calls;
  // The answer brings this forward.
  machine.terminate_at = context_.now() + options_.fleet.boot_timeout;
  context_.issue(Terminate{machine.id});
}

void Reconciler::terminated(const Terminated& answer) {
  Machine* machine = machines_.with_id(answer.machine);
  if (machine == nullptr || machine->state != MachineState::terminating) return;
  const bool accepted = answer.error.empty();
  if (std::exchange(machine->error, answer.error) != answer.error && !accepted) {
    context_.note(LogLevel::warning, {"terminate_failed", machine->id},
                  "cannot terminate " + machine->id, answer.error);
  }
  machine->terminate_accepted |= accepted;
  machine->terminate_at =
      context_.now() + backoff(accepted ? lag() : kFirstTerminateRetry, machine->terminate_calls);
  list_soon_ |= machine->terminate_calls == 1;
}

void Reconciler::close(Machine& machine) {
  machines_.enter(machine, MachineState::gone);
  context_.note(LogLevel::info, {"gone", machine.id},
                fmt::format("machine {} is gone", machine.id));
}

}  // namespace sluice::core
