#pragma once

namespace sluice::worker {

// Makes the process's heap return freed memory within about a second, even while it is idle. Call
// it before other threads start. Throws Errc::io if jemalloc refuses.
void purge_heap_promptly();

}  // namespace sluice::worker
