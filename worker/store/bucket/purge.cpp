#include "worker/store/bucket/purge.h"

#include "worker/store/bucket/lease.h"
#include "worker/store/bucket/operation.h"
#include "worker/store/bucket/upload.h"

namespace sluice::bucket {

// The segments go first, so that a purge that is cut short brings no erased object back.
std::uint64_t purge(Access access, const Logger& log) {
  S3 s3(std::move(access));
  Lease lease(s3, log);
  RequestPool pool;
  std::uint64_t segments = 0;
  for (const std::string_view folder : {kNativeFolder, kDaskFolder}) {
    const auto listing = s3.list(std::string(folder), {});
    for (const std::string_view suffix : {std::string_view(), kErasedSuffix, kMarkerSuffix}) {
      pool.run({}, [&](Operation& operation) {
        for (const auto& [name, etag] : listing) {
          if (!name.ends_with(suffix)) continue;
          const std::string segment = name.substr(0, name.size() - suffix.size());
          if (!index_bytes_of(folder, segment)) continue;
          if (suffix.empty()) ++segments;
          operation.add([&, segment](const Control& control) {
            lease.confirm(control.stop);
            if (suffix == kMarkerSuffix) return remove_marker(s3, segment, control);
            s3.remove(segment + std::string(suffix), control);
          });
        }
      });
    }
  }
  lease.set_tombstones({}, {});
  return segments;
}

}  // namespace sluice::bucket
