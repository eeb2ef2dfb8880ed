#pragma once

#include <cstdint>

#include "coordinator/core/machines/machine.h"
#include "coordinator/core/view.h"

namespace sluice::core {

// The memory of the workers that stay, against what the leavers still have to hand on.
struct Room {
  std::uint64_t free = 0;
  std::uint64_t receivers = 0;
  std::uint64_t bytes_to_move = 0;
  std::uint64_t objects_to_move = 0;
  // A leaver's deadline is near.
  bool urgent = false;

  [[nodiscard]] static Room of(const View& view);
  // As it would be if the machine left too.
  [[nodiscard]] Room without(const Machine& machine, const View& view) const;

  [[nodiscard]] bool suffices() const {
    return bytes_to_move <= free && (objects_to_move == 0 || receivers > 0);
  }
};

}  // namespace sluice::core
