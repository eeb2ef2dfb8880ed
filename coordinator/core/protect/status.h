#pragma once

#include "coordinator/core/view.h"

namespace sluice::core {

// Adds to each worker what is protected and why the rest is not, and recommends a mode.
void add_protection(const View& view, Status& status);

}  // namespace sluice::core
