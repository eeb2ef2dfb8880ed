#pragma once

#include <string>
#include <vector>

#include "base/vocabulary.h"
#include "sluice/status.h"

namespace sluice::core {

// What a later core needs to resume an open drain, or to keep and correct an ended one.
struct DrainRecord {
  // It has the first of the lost keys. Its outcome is `running` for as long as the drain is open.
  DrainReport report;
  WorkerId worker = 0;
  std::string machine;
  // The margin is derived from this.
  Duration notice_length{};
  bool hold_is_over = false;
  bool objects_are_unknown = false;
  // Every lost object of an ended drain, unless that was long ago.
  std::vector<ObjectInfo> lost;
};

}  // namespace sluice::core
