#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "worker/notices/dates.h"
#include "worker/notices/http.h"

namespace sluice::notices {

// What one spot instance's metadata service says, with tokens required. Thread-safe.
// Serve it with http::LoopbackServer.
class AwsMock {
 public:
  explicit AwsMock(std::string instance_id) : instance_id_(std::move(instance_id)) {}

  [[nodiscard]] http::Response answer(const http::Request& request);

  // Announces that the instance ends at `when`, which the protocol rounds down to a second.
  void interrupt(WallTime when);

  void expire_tokens();

 private:
  std::mutex mutex_;
  std::string instance_id_;
  unsigned token_generation_ = 0;
  std::optional<WallTime> ends_at_;
};

}  // namespace sluice::notices
