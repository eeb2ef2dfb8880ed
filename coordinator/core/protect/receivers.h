#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "coordinator/core/protect/needs.h"

// Where the wanted spare copies go. It is a function of the present state alone.
namespace sluice::core {

struct SparePlan {
  struct Leg {
    const WantedCopies* wanted = nullptr;
    const Member* to = nullptr;
    std::uint64_t bytes = 0;
    // The receiver's link is in use for drains or writes, so the leg is not to be sent yet.
    bool waits = false;
  };

  struct Unplaced {
    const WantedCopies* wanted = nullptr;
    std::uint64_t bytes = 0;
  };

  // So many bytes of spare copies are to make room for more valuable ones, which are unplaced yet.
  struct Displacement {
    const Member* holder = nullptr;
    std::uint64_t bytes = 0;
  };

  // These two are in the order of the wanted copies. Those against a wave are never listed as
  // unplaced.
  std::vector<Leg> legs;
  std::vector<Unplaced> unplaced;
  std::vector<Displacement> displacements;
};

// The plan points into `needs`.
[[nodiscard]] SparePlan plan_spares(const View& view, const Needs& needs);

// Spare copies of the objects on `keeper` that may give way.
struct Yielding {
  WorkerId keeper = 0;
  const ObjectGroup* group = nullptr;
};

// The least valuable come first.
[[nodiscard]] std::vector<Yielding> yielding_on(const View& view, const Member& holder);

// For a person: why the worker has copies that are unplaced.
[[nodiscard]] std::string why_no_room(const View& view, const Member& member);

// Spare copies may fill a worker up to `fill`, and are dropped once it is above `ceiling`.
struct SpareLimits {
  std::uint64_t fill = 0;
  std::uint64_t ceiling = 0;
};

[[nodiscard]] SpareLimits spare_limits(const Member& member);
// What the worker holds, and all that is to come.
[[nodiscard]] std::uint64_t coming_load(const Member& member);

}  // namespace sluice::core
