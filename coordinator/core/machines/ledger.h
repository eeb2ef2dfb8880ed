#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "coordinator/core/machines/launcher.h"
#include "coordinator/core/machines/machine_table.h"
#include "coordinator/core/machines/reconciler.h"
#include "coordinator/core/machines/retirer.h"
#include "coordinator/core/machines/target.h"
#include "coordinator/core/machines/why.h"

namespace sluice::core {

// How a member has left the fleet.
enum class Exit {
  released,
  dead,    // its process is known to be gone
  silent,  // it was given up, and may only be cut off
};

// Which machines exist, which should, and why. A worker's event changes only its own machine's
// entry. Whatever needs the whole fleet waits for the next `run`.
class Ledger {
 public:
  // Throws Errc::invalid_argument if the options are not valid.
  Ledger(Context& context, const View& view, Drains& drains, ExpectedWorkers& expected,
         GiveUp give_up);

  // Why the worker may not join, if it may not.
  [[nodiscard]] std::optional<std::string> objection(const WorkerJoined& worker);
  void join(const Member& member);
  // These four ignore a worker that has not joined.
  // The worker has learnt its machine's id, and goes by its name no longer.
  void move_to_machine(const Member& member);
  void note_activity(WorkerId worker);
  // The worker has begun or ceased to leave.
  void follow(WorkerId worker);
  // Call it while the worker is still a member, with the drain that it had.
  void depart(const Member& member, const std::optional<Drain>& drain, Exit exit);
  // For this long the host could not hear any worker, so the waits for workers grow by as much.
  void excuse(Duration time);

  void on(const Restored& event);
  void on(const Scaled& event);
  void on(const Demanded& event);
  void on(const Adopted& event);
  void on(const Launched& event);
  void on(const Terminated& event);
  void on(const MachinesListed& event);

  // Call it at `wake_at`.
  void run();
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

  // Adds what only the table knows.
  void count(MachineCounts& counts) const;
  // As in Core.
  [[nodiscard]] std::optional<std::uint32_t> target() const;
  [[nodiscard]] std::vector<std::string> why(const std::string& name) const;

 private:
  [[nodiscard]] bool is_being_ended(const Machine& machine) const;
  [[nodiscard]] Machine* find_machine(const std::string& name, const std::string& id);
  [[nodiscard]] Machine& machine_for(const Member& member);
  void await_return(const Member& member, Machine& entry, TimePoint until);
  [[nodiscard]] Duration time_to_return(const std::optional<Drain>& drain) const;

  Context& context_;
  const View& view_;
  const LedgerOptions& options_;
  Target target_{options_.fleet};
  MachineTable machines_{context_, view_};
  Launcher launcher_;
  Reconciler reconciler_;
  Retirer retirer_;
  std::unordered_map<WorkerId, Machine*> machine_of_;

  // Machines may exist that only a listing will show.
  bool lists_before_launching_ = options_.fleet.adopt;
  bool changed_ = true;
  TimePoint reconciled_at_;
};

}  // namespace sluice::core
