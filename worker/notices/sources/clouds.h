#pragma once

#include <optional>

#include "base/logger.h"
#include "worker/notices/http.h"
#include "worker/notices/source.h"

// The sources of each cloud's metadata service. The first one knows the machine's id.
namespace sluice::notices {

struct CloudOptions {
  http::BaseUrl url;
  // As in NoticeOptions.
  std::optional<Duration> grace;
  Duration lead = kDefaultLead;
  bool acknowledge = false;
  // Whether to go on without a token where the service hands out none.
  bool allow_tokenless = true;
  // For a request that should be answered at once.
  Duration timeout = std::chrono::seconds{1};
  Logger log;
};

// Spot actions, Auto Scaling, scheduled maintenance and the rebalance recommendation.
[[nodiscard]] Sources make_aws_sources(const CloudOptions& options);

// Preemption and host maintenance.
[[nodiscard]] Sources make_gcp_sources(const CloudOptions& options);

// Scheduled Events.
[[nodiscard]] Sources make_azure_sources(const CloudOptions& options);

// The spot termination time.
[[nodiscard]] Sources make_alibaba_sources(const CloudOptions& options);

}  // namespace sluice::notices
