#include <future>

#include <fmt/core.h>

#include "base/format.h"
#include "cli/doctor/findings.h"
#include "worker/store/bucket/address.h"
#include "worker/store/bucket/check.h"
#include "worker/store/bucket/format.h"
#include "worker/store/bucket/probe.h"

namespace sluice::cli {

std::optional<ProbeResult> check_bucket(const BucketCheck& check, Findings& findings) try {
  const BucketAddress& address = *check.address;
  std::promise<std::optional<ProbeResult>> measured;
  bucket::Bucket store(
      bucket::find_access(bucket::with_own_endpoint(address), check.credentials_command, {}),
      bucket::kNativeFolder);
  (check.is_in_use ? bucket::check_as_worker : bucket::check_permissions)(store.s3, store.folder,
                                                                          {});
  Finding finding{Finding::Severity::ok, "bucket", address.url + " allows all that parking needs"};
  if (check.may_probe) {
    constexpr std::uint64_t kMostProbeBytes = std::uint64_t{64} << 20U;
    bucket::probe(store, std::chrono::seconds{1}, kMostProbeBytes,
                  [&](const auto& result) { measured.set_value(result); });
  }
  const std::optional<ProbeResult> path =
      check.may_probe ? measured.get_future().get() : std::nullopt;
  if (path) {
    finding.text += ", at " + format_rate(static_cast<double>(path->bulk.bytes) /
                                          to_seconds(path->bulk.elapsed));
  }
  findings.push_back(std::move(finding));
  return path;
} catch (const Error& error) {
  findings.push_back(
      {Finding::Severity::failed, "bucket", error.what(),
       error.code() == Errc::unreachable
           ? "check AWS_ENDPOINT_URL, and the network between here and the store"
           : "check the bucket's name, this machine's credentials, and their policy"});
  return {};
}

}  // namespace sluice::cli
