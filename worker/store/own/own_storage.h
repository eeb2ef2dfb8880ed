#pragma once

#include <memory>

#include "worker/store/storage.h"

namespace sluice::worker {

// Keeps a worker's objects in `options.store`, and finds out what its application does there.
[[nodiscard]] std::unique_ptr<Storage> make_own_storage(const WorkerOptions& options,
                                                        Storage::Listener listener);

}  // namespace sluice::worker
