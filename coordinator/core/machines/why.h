#pragma once

#include <string>
#include <vector>

#include "coordinator/core/machines/reconciler.h"
#include "coordinator/core/machines/target.h"
#include "sluice/status.h"

namespace sluice::core {

// The ledger in plain words.
class Why {
 public:
  using Lines = std::vector<std::string>;

  Why(const View& view, const MachineTable& machines, const Target& target,
      const Launcher& launcher, const Reconciler& reconciler)
      : view_(view),
        machines_(machines),
        target_(target),
        launcher_(launcher),
        reconciler_(reconciler) {}

  // The target, what stands in its way, and a line for each machine and each loss.
  [[nodiscard]] Lines fleet() const;
  // The history of each machine that has this id, or has had a worker of this name, and what
  // is lost with those workers.
  [[nodiscard]] Lines named(const std::string& name) const;

 private:
  [[nodiscard]] std::string target() const;
  [[nodiscard]] std::string headline(const Machine& machine) const;
  [[nodiscard]] std::string condition(const Machine& machine) const;
  [[nodiscard]] std::string mismatch(const Machine& booting) const;
  [[nodiscard]] std::string reason_to_stay(const Machine& machine) const;
  [[nodiscard]] std::string progress(const Member& leaver) const;
  void add_history(const Machine& machine, Lines& lines) const;
  void add_drain(DrainId drain, Lines& lines) const;
  void add_losses(const std::string& worker, Lines& lines) const;
  [[nodiscard]] double unix_now() const;
  [[nodiscard]] std::string since(TimePoint time) const;

  const View& view_;
  const MachineTable& machines_;
  const Target& target_;
  const Launcher& launcher_;
  const Reconciler& reconciler_;
};

}  // namespace sluice::core
