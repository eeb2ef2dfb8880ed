#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "worker/store/bucket/operation.h"
#include "worker/store/bucket/s3.h"

namespace sluice::bucket {

// Reading this much more takes less time than another request.
inline constexpr std::uint64_t kBytesWorthARequest = std::uint64_t{512} << 10U;

struct Download {
  ParkedObject parked;
  // As long as the object.
  std::span<std::byte> into;
  // Keeps `into` valid.
  std::shared_ptr<void> owner;
};

// Called on any thread, with objects that are now whole and have matched their checksums, and with
// those that are missing or damaged in the bucket.
using OnDownloaded =
    std::function<void(std::vector<Download> intact, std::vector<Download> damaged)>;

// Reads by range, straight into the objects' memory. Neighbours in a segment share a request, and a
// large object has several. Damage does not fail the operation.
void download(S3& s3, Operation& operation, std::vector<Download> objects,
              const OnDownloaded& on_downloaded);

}  // namespace sluice::bucket
