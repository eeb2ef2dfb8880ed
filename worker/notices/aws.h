#pragma once

#include <memory>

#include "worker/notices/http.h"
#include "worker/notices/source.h"

namespace sluice::notices {

struct AwsOptions {
  http::BaseUrl url;
  // Whether to go on without a token (IMDSv1) where the service hands out none.
  bool allow_tokenless = true;
  Duration timeout = std::chrono::seconds{1};
};

// Spot interruptions, from the EC2 instance metadata service.
[[nodiscard]] std::unique_ptr<Source> make_aws_source(AwsOptions options);

}  // namespace sluice::notices
