#pragma once

#include <optional>
#include <string>

#include "coordinator/core/drain/drains.h"
#include "coordinator/core/machines/machine_table.h"
#include "coordinator/core/machines/target.h"

namespace sluice::core {

// Decides which machines the fleet can do without, and drains them. It starts no drain whose data
// has no room, and notes for every other machine what keeps it up. The check of room adds up bytes,
// so a drain may still have to wait if a single object fits nowhere.
class Retirer {
 public:
  Retirer(Context& context, const View& view, MachineTable& machines, Drains& drains,
          Target& target)
      : context_(context), view_(view), machines_(machines), drains_(drains), target_(target) {}

  // Takes back retirements that the fleet needs again, which is quicker than a launch.
  void reinstate();
  void run();
  // Gives notice to each of the machine's workers.
  void drain(Machine& machine);

 private:
  struct Candidate {
    Machine* machine = nullptr;
    bool replaced = false;
    bool busy = false;
    std::uint64_t bytes = 0;
  };

  [[nodiscard]] std::vector<Candidate> candidates();
  [[nodiscard]] std::optional<std::string> reason_to_retire(const Candidate& candidate,
                                                            std::uint32_t running) const;
  [[nodiscard]] bool can_stay(const Machine& machine) const;

  Context& context_;
  const View& view_;
  MachineTable& machines_;
  Drains& drains_;
  Target& target_;
};

}  // namespace sluice::core
