#include "worker/notices/sources/kubernetes/pod.h"

#include <algorithm>

namespace sluice::notices::kubernetes {
namespace {

// The kubelet gives even a pod that was deleted by force this long.
constexpr Duration kLeastGrace = std::chrono::seconds{2};

// The kubelet ends a pod by itself when the node shuts down or runs short of memory.
bool is_ended_by_kubelet(const Object& pod) {
  return std::ranges::any_of(list_at(pod.document, "/status/conditions"), [](const auto& one) {
    return text_at(one, "/type") == "DisruptionTarget" && text_at(one, "/status") == "True" &&
           text_at(one, "/reason") == "TerminationByKubelet";
  });
}

}  // namespace

Duration own_grace(const Object& pod) {
  const auto* seconds = value_at(pod.document, "/spec/terminationGracePeriodSeconds");
  if (seconds == nullptr || !seconds->is_int64()) return kDefaultGrace;
  return std::min(from_seconds(static_cast<double>(seconds->get_int64())), kLongestDuration);
}

std::optional<TimePoint> deletion_deadline(const Object& pod) {
  const TimePoint soonest = TimePoint::clock::now() + kLeastGrace;
  if (pod.is_deleted) return soonest;
  const auto when = parse_date(text_at(pod.document, "/metadata/deletionTimestamp"));
  if (!when) return std::nullopt;
  return std::max(pod.to_deadline(*when), soonest);
}

// No deadline here is firm, because the machine's death can cut any grace short.
std::optional<Warning> pod_warning(const Object& pod, Duration shutdown_grace) {
  std::optional<Warning> earliest;
  if (const auto deadline = deletion_deadline(pod)) keep_earliest(earliest, {.deadline = deadline});
  if (is_ended_by_kubelet(pod)) {
    keep_earliest(earliest,
                  {.deadline = TimePoint::clock::now() + std::min(own_grace(pod), shutdown_grace),
                   .if_old = Warning::IfOld::at_once});
  }
  return earliest;
}

}  // namespace sluice::notices::kubernetes
