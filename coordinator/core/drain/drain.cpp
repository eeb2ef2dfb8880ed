#include "coordinator/core/drain/drain.h"

#include <algorithm>

namespace sluice::core {

using namespace std::chrono_literals;

Duration margin_of(const Notices& notices, const Policy& policy) {
  if (!notices.deadline()) return {};
  return policy.margin.value_or(std::clamp<Duration>(notices.length() / 10, 2s, 15s));
}

}  // namespace sluice::core
