#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "worker/store/bucket/bucket.h"

namespace sluice::bucket {

// Measures the path to the bucket with made-up bytes, and deletes them again. It uses the path for
// about `duration`, and for at most `most_bytes`. The result is empty if it fails.
void probe(Bucket& bucket, Duration duration, std::uint64_t most_bytes,
           std::function<void(std::optional<ProbeResult>)> done);

}  // namespace sluice::bucket
