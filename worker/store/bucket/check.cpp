#include "worker/store/bucket/check.h"

#include <tuple>

#include "worker/store/bucket/format.h"
#include "worker/store/bucket/upload.h"

namespace sluice::bucket {

// Nothing is made before the request that would remove it has been tried.
void check_permissions(S3& s3, std::string_view folder, const std::stop_token& stop) {
  const Control control{stop};
  const std::string segment = random_segment_name(folder, 0);
  const std::string marker = segment + std::string(kMarkerSuffix);
  try {
    std::ignore = s3.list(marker, control);
  } catch (const Error& error) {
    // The store has taken the bucket's name for that of an object.
    if (error.code() != Errc::not_found) throw;
    throw Error(Errc::refused, s3.address().url + ": AWS_ENDPOINT_URL must not name the bucket");
  }
  remove_marker(s3, segment, control);
  try {
    s3.abort_upload({segment, "none"}, control);
  } catch (const Error& error) {
    // A store may object to the made-up id, but only after it has checked the permission.
    if (error.code() != Errc::protocol) throw;
  }
  std::ignore = s3.get(marker, control);
  s3.put(marker, buffers_of("check"), control);
  s3.remove(marker, control);
}

void check_as_worker(S3& s3, std::string_view folder, const std::stop_token& stop) {
  check_permissions(s3, folder, stop);
  if (s3.get(std::string(kLeaseName), {stop})) return;
  throw Error(Errc::refused,
              fmt::format("{}: the coordinator's lease is not there; AWS_ENDPOINT_URL "
                          "may name another store than the coordinator's",
                          s3.address().url));
}

}  // namespace sluice::bucket
