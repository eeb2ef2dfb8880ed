#pragma once

#include <memory>

#include "sluice/allocator.h"

namespace sluice::cli {

// A jemalloc arena for objects alone, so that they do not fragment the program's heap. Large
// objects get huge pages, and freed memory returns to the system within about a second.
// Throws Errc::io if jemalloc refuses.
[[nodiscard]] std::shared_ptr<Allocator> make_arena();

}  // namespace sluice::cli
