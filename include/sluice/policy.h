#pragma once

#include <optional>

#include "sluice/types.h"

namespace sluice {

// What ends the hold of a worker that has had its notice.
enum class Hold {
  replacement,  // a new worker with room, or else the latest safe moment
  latest,       // only the latest safe moment
  none,         // the notice itself
};

enum class WhileHolding {
  work,   // take tasks that should end in time, and whose output has room
  pause,  // take none
};

// How much a leaver copies to its peers during its hold.
enum class EarlyCopy {
  automatic,  // everything under an assumed deadline, and a sample under a firm one
  all,
  sample,  // at most 5% of its unsafe bytes, or 8 MiB if that is more
};

// Which objects get a spare copy on another machine before any notice.
enum class Protect {
  off,
  short_notice,  // those that their machine's shortest expected notice could not move
  no_notice,     // all that are irreplaceable, or far dearer to recompute than to copy
};

struct Policy {
  Hold hold = Hold::replacement;
  WhileHolding while_holding = WhileHolding::work;
  // A drain is planned to end this long before its deadline. If empty, a tenth of the notice's
  // length, but at least 2 s and at most 15 s.
  std::optional<Duration> margin;
  // Multiplies the estimate. At least 1.
  double safety_factor = 1.25;
  // Caps the rate that an estimate assumes for any link, in bytes a second. It is for links that
  // burst on credits, which a short sample overstates. It does not slow a transfer.
  std::optional<double> max_bandwidth;
  EarlyCopy early_copy = EarlyCopy::automatic;
  Protect protect = Protect::off;
};

}  // namespace sluice
