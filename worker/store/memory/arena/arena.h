#pragma once

#include <memory>

#include "sluice/allocator.h"

namespace sluice::worker {

// Memory for objects alone, on huge pages: a jemalloc arena for small ones, and a Region for the
// rest. Freed memory returns to the system within about a second.
// Throws Errc::io if jemalloc refuses.
[[nodiscard]] std::shared_ptr<Allocator> make_arena();

}  // namespace sluice::worker
