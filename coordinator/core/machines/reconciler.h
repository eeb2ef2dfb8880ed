#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "coordinator/core/machines/launcher.h"
#include "coordinator/core/machines/machine_table.h"

namespace sluice::core {

// Removes a member whose machine is gone.
using GiveUp = std::function<void(WorkerId)>;

// Checks the table against the provider's list, ends the machines that have no
// worker, and finds out what became of the tasks on them.
class Reconciler {
 public:
  Reconciler(Context& context, const View& view, MachineTable& machines, Launcher& launcher,
             GiveUp give_up);

  void run();
  void listed(const MachinesListed& listing);
  void terminated(const Terminated& answer);

  // Reports the tasks of a worker that has gone, as soon as their fate is known.
  void report_lost_tasks(ReportTasks report, Machine& machine);
  // The worker is back with its tasks, so they are not reported after all.
  void withdraw_lost_tasks(WorkerId worker);
  // Closes the entry of a machine without workers, by way of the provider if it is managed.
  void end(Machine& machine, std::string end_reason);

  [[nodiscard]] bool has_tried_listing() const { return has_tried_listing_; }
  // Empty if the latest listing worked.
  [[nodiscard]] const std::string& listing_error() const { return listing_error_; }
  [[nodiscard]] TimePoint list_at() const;

 private:
  struct LostTasksQuery {
    ReportTasks report;
    std::uint64_t machine = 0;
    TimePoint lost_at;
  };

  void review_boot(Machine& machine);
  void present(const ListedMachine& listed, bool all_ids_known);
  void absent(Machine& machine);
  void review_doubt(Machine& request, bool unknown_are_listed);
  void close_query(bool preempted);
  void report(ReportTasks report);
  void terminate(Machine& machine);
  void close(Machine& machine);

  // How far behind a listing may be.
  [[nodiscard]] Duration lag() const { return 3 * options_.fleet.reconcile_every; }

  Context& context_;
  const View& view_;
  MachineTable& machines_;
  Launcher& launcher_;
  GiveUp give_up_;
  const LedgerOptions& options_;
  // Oldest first.
  std::deque<LostTasksQuery> queries_;

  std::optional<CommandId> open_listing_;
  TimePoint asked_at_;
  bool has_tried_listing_ = false;
  bool list_soon_ = false;
  std::string listing_error_;
};

}  // namespace sluice::core
