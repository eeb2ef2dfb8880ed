// Invariant: a booting machine that any unmatched worker may be on is kept. For the counts, each
// such worker is presumed to be on one machine, and as many machines as possible get one.
//
// Say that m1, m2 and m3 are launched, w joins, and then m4 is launched. The first three are kept,
// and m4 is not. w is presumed to be on m3, so the fleet counts w, m1, m2 and m4.

#include "coordinator/core/machines/unmatched.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include <fmt/core.h>

namespace sluice::core {
namespace {

struct UnmatchedWorker {
  const Member* member = nullptr;
  const Machine* entry = nullptr;
};

bool awaits_first_worker(const Machine& machine) {
  return machine.state == MachineState::booting && !machine.rejoining;
}

// The one that joined first comes first.
std::vector<UnmatchedWorker> unmatched_workers(const MachineTable& machines, const View& view) {
  std::vector<UnmatchedWorker> workers;
  for (const Machine& entry : machines.all()) {
    if (!is_unmatched(entry, view.context.options())) continue;
    for (const WorkerId id : entry.workers) workers.push_back({&view.members.at(id), &entry});
  }
  std::ranges::sort(workers, {}, [](const UnmatchedWorker& one) {
    return std::pair(one.member->first_heard_at, one.member->id);
  });
  return workers;
}

}  // namespace

bool is_unmatched(const Machine& machine, const Options& options) {
  return !machine.managed() && !machine.ever_listed && !machine.has_id(options.own_machine);
}

bool may_be_on(const Member& worker, const Machine& machine) {
  return awaits_first_worker(machine) && machine.launched_at < worker.first_heard_at;
}

void review_unmatched(MachineTable& machines, const View& view) {
  std::vector<Machine*> booting;
  for (Machine& machine : machines.all()) {
    machine.unmatched = {};
    if (awaits_first_worker(machine)) booting.push_back(&machine);
  }
  if (booting.empty()) return;
  std::ranges::sort(booting, {},
                    [](const Machine* one) { return std::pair(one->launched_at, one->number); });

  auto next = booting.begin();
  std::vector<Machine*> vacant;
  std::set<const Machine*> counted_entries;
  for (const auto& [worker, entry] : unmatched_workers(machines, view)) {
    for (; next != booting.end() && may_be_on(*worker, **next); ++next) {
      (*next)->unmatched.worker = worker->id;
      vacant.push_back(*next);
    }
    if (vacant.empty() || !worker->takes_work()) continue;
    // Workers on several machines may have one wrong id, and their entry counts only once.
    vacant.back()->unmatched = {.worker = worker->id,
                                .is_presumed = true,
                                .is_counted = counted_entries.insert(entry).second};
    vacant.pop_back();
  }
}

std::string describe_mismatch(const Member& worker, const Machine& machine) {
  return fmt::format(
      "no worker has joined as '{0}', but {1} may be on it, and {2}; start that machine's workers "
      "with --machine-id {0}, or drain every worker that matches no machine to let it be "
      "terminated",
      machine.id, worker.name,
      worker.machine.empty()
          ? "has no machine id"
          : fmt::format("its machine id '{}' matches no machine", worker.machine));
}

}  // namespace sluice::core
