#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "coordinator/core/drain/drains.h"
#include "coordinator/core/machines/launcher.h"
#include "coordinator/core/machines/machine_table.h"
#include "coordinator/core/machines/reconciler.h"
#include "coordinator/core/machines/retirer.h"
#include "coordinator/core/machines/target.h"
#include "coordinator/core/machines/why.h"
#include "coordinator/core/members/leases.h"

namespace sluice::core {

// The books of the fleet: which machines exist, which should, and why. A worker's event changes
// only its own machine's entry. Whatever needs the whole fleet waits for the next `run`.
class Ledger {
 public:
  // Throws Errc::invalid_argument if the options are not valid.
  Ledger(State& state, Drains& drains, GiveUp give_up);

  // Why the worker may not join, if it may not.
  [[nodiscard]] std::optional<std::string> objection(const WorkerJoined& worker);
  void join(const Member& member);
  void hear(WorkerId worker);
  void use(const Usage& usage);
  // Call it while the worker is still a member.
  void lose(WorkerId worker);
  // Learns from a step's commands who leaves, stays or is released, and appends its own.
  void follow(std::vector<Command>& commands);

  void on(const Restored& event);
  void on(const Scaled& event);
  void on(const Demanded& event);
  void on(const Adopted& event);
  void on(const Launched& event);
  void on(const Terminated& event);
  void on(const MachinesListed& event);

  // Does whatever is due.
  void run();
  [[nodiscard]] std::optional<TimePoint> wake_at() const;

  // Adds what only the books know.
  void count(MachineCounts& counts) const;
  // As in Core.
  [[nodiscard]] std::optional<std::uint32_t> target() const;
  [[nodiscard]] std::vector<std::string> why(const std::string& name,
                                             const FindReport& find_report) const;

 private:
  // What is needed of a worker after it has stopped being a member.
  struct Occupant {
    Machine* machine = nullptr;
    std::string name;
    Usage usage;
    DrainId drain = 0;
  };

  [[nodiscard]] Machine& machine_for(const Member& member);
  [[nodiscard]] Duration time_to_return(const Drain* drain) const;
  void depart(WorkerId worker, bool in_order);
  void reconcile();
  [[nodiscard]] TimePoint reconcile_at() const;

  State& state_;
  const LedgerOptions& options_;
  GiveUp give_up_;
  Leases leases_{options_.fleet.lease};
  Target target_{options_.fleet};
  MachineTable machines_{state_};
  Launcher launcher_{state_, machines_};
  Reconciler reconciler_{state_, machines_, launcher_, give_up_};
  Retirer retirer_;
  std::unordered_map<WorkerId, Occupant> occupants_;

  // Machines may exist that only a listing will show.
  bool lists_before_launching_ = options_.fleet.adopt;
  bool changed_ = true;
  TimePoint reconciled_at_;
};

}  // namespace sluice::core
