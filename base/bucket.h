#pragma once

#include <cstdint>
#include <string>

#include "sluice/types.h"

// What the processes of a fleet tell each other about a bucket. None of it is secret.
namespace sluice {

struct BucketAddress {
  // "s3://BUCKET/PREFIX", without a slash at the end.
  std::string url;
  // "https://HOST[:PORT]" of an S3-compatible store. Empty for AWS.
  std::string endpoint;
  std::string region;

  bool operator==(const BucketAddress&) const = default;
};

// Where an object's bytes are in the bucket.
struct ParkedObject {
  ObjectInfo object;
  std::string segment;
  std::uint64_t offset = 0;
  std::uint64_t checksum = 0;
};

}  // namespace sluice
