#pragma once

#include <algorithm>
#include <string>

#include <fmt/core.h>

#include "base/format.h"
#include "base/vocabulary.h"
#include "sluice/status.h"

namespace sluice {

// As in "a lost 3.0 MB in 2 objects 5.0 s ago: it went without notice". `now` is in Unix seconds.
[[nodiscard]] inline std::string describe_loss(const Loss& loss, double now) {
  return fmt::format("{} lost {} in {} {} ago: {}", loss.worker, format_size(loss.lost_bytes),
                     count_of(loss.lost_objects, "object"),
                     format_duration(from_seconds(std::max(0.0, now - loss.at))), loss.cause);
}

}  // namespace sluice
