#pragma once

#include <stop_token>
#include <string_view>

#include "worker/store/bucket/s3.h"

namespace sluice::bucket {

// A worker repeats its check, because credentials and policies change.
inline constexpr std::chrono::minutes kCheckEvery{10};
inline constexpr std::chrono::seconds kCheckAfterFailure{5};

// Makes each kind of request that parking needs, and leaves nothing behind. Throws Error with the
// cause if one fails.
void check_permissions(S3& s3, std::string_view folder, const std::stop_token& stop);

// The same for a worker, which must also find the lease: it may know another store by that name.
void check_as_worker(S3& s3, std::string_view folder, const std::stop_token& stop);

}  // namespace sluice::bucket
