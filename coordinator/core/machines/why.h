#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/machines/reconciler.h"
#include "coordinator/core/machines/target.h"
#include "sluice/status.h"

namespace sluice::core {

using FindReport = std::function<std::optional<DrainReport>(DrainId)>;

// The books in plain words.
class Why {
 public:
  using Lines = std::vector<std::string>;

  Why(const State& state, const MachineTable& machines, const Target& target,
      const Launcher& launcher, const Reconciler& reconciler, const FindReport& find_report)
      : state_(state),
        machines_(machines),
        target_(target),
        launcher_(launcher),
        reconciler_(reconciler),
        find_report_(find_report) {}

  // The target, what stands in its way, and a line for each machine.
  [[nodiscard]] Lines fleet() const;
  // The story of each machine that has this id, or has had a worker of this name.
  [[nodiscard]] Lines named(const std::string& name) const;
  // How a drain went, with every key that it lost.
  static void add_report(const DrainReport& report, Lines& lines);

 private:
  [[nodiscard]] std::string target() const;
  [[nodiscard]] std::string headline(const Machine& machine) const;
  [[nodiscard]] std::string condition(const Machine& machine) const;
  [[nodiscard]] std::string reason_to_stay(const Machine& machine) const;
  [[nodiscard]] std::string progress(const Member& leaver) const;
  void add_story(const Machine& machine, Lines& lines) const;
  void add_drain(DrainId drain, Lines& lines) const;
  [[nodiscard]] std::string since(TimePoint time) const;

  const State& state_;
  const MachineTable& machines_;
  const Target& target_;
  const Launcher& launcher_;
  const Reconciler& reconciler_;
  const FindReport& find_report_;
};

}  // namespace sluice::core
