#pragma once

#include <cstdint>

#include "worker/store/bucket/s3.h"

namespace sluice::bucket {

// Deletes all that Sluice keeps under the prefix, unfinished uploads included, and nothing else.
// Returns the number of segments. Throws Errc::refused if a live fleet uses the prefix.
std::uint64_t purge(Access access, const Logger& log);

}  // namespace sluice::bucket
