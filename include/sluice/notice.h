#pragma once

#include <optional>
#include <string>

#include "sluice/types.h"

namespace sluice {

enum class NoticeSource {
  automatic,  // the platform that this machine's own files point to
  aws,
  signal,  // SIGTERM alone
};

// How a spot-aware worker learns that its machine is going. SIGTERM is always a notice.
struct NoticeOptions {
  NoticeSource source = NoticeSource::automatic;
  // Replaces the platform's metadata address, as in "http://127.0.0.1:8111".
  std::string metadata_url;
  // The length of a notice that carries no time. If empty, the platform's default, or 30 s.
  std::optional<Duration> grace;
};

}  // namespace sluice
