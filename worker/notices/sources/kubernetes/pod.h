#pragma once

#include <optional>

#include "worker/notices/source.h"
#include "worker/notices/sources/kubernetes/api.h"

// What a Pod says about its end.
namespace sluice::notices::kubernetes {

// Its terminationGracePeriodSeconds.
[[nodiscard]] Duration own_grace(const Object& pod);

// The end of the grace that its deletion or eviction was granted, if it has had one.
[[nodiscard]] std::optional<TimePoint> deletion_deadline(const Object& pod);

// `shutdown_grace` is how long a node that shuts down is taken to wait for its pods.
[[nodiscard]] std::optional<Warning> pod_warning(const Object& pod, Duration shutdown_grace);

}  // namespace sluice::notices::kubernetes
