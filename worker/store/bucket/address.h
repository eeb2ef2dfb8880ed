#pragma once

#include <string>
#include <string_view>

#include "base/bucket.h"

namespace sluice::bucket {

// Reads "s3://BUCKET/PREFIX", and takes the endpoint and the region from AWS's usual variables.
// Throws Errc::invalid_argument.
[[nodiscard]] BucketAddress parse_address(std::string_view url);

// A machine's own endpoint comes first, since it may reach the store by another name.
[[nodiscard]] BucketAddress with_own_endpoint(BucketAddress address);

[[nodiscard]] std::string bucket_of(const BucketAddress& address);
// Empty, or with a slash at the end.
[[nodiscard]] std::string prefix_of(const BucketAddress& address);
// The HTTP URL of the bucket, without a slash at the end.
[[nodiscard]] std::string base_url_of(const BucketAddress& address);

// The trimmed value of an environment variable, which is empty if it is not set.
[[nodiscard]] std::string variable(const char* name);

}  // namespace sluice::bucket
