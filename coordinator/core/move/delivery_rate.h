#pragma once

#include <cstdint>
#include <optional>

#include "base/vocabulary.h"

namespace sluice::core {

// What one path has delivered while its latest Send was in flight. That time includes the Send's
// latency, so this is a least rate. Unlike a RateEstimate it follows each Send at once, which lets
// the window grow from a guess that is far too low, as a probe's is on a long link.
class DeliveryRate {
 public:
  struct Mark {
    std::uint64_t bytes = 0;
    std::uint64_t objects = 0;
    TimePoint at;
  };

  [[nodiscard]] Mark start_send(TimePoint now) const { return {total_.bytes, total_.objects, now}; }

  void finish_send(const Mark& start, const Sample& arrived, TimePoint now) {
    total_ = {total_.bytes + arrived.bytes, total_.objects + arrived.objects, now};
    latest_ = {total_.bytes - start.bytes, total_.objects - start.objects, now - start.at};
  }

  // A sample counts only for as long as it took, because others may since have come to share the
  // link.
  [[nodiscard]] std::optional<Sample> recent(TimePoint now) const {
    if (latest_.objects == 0 || now - total_.at >= latest_.elapsed) return {};
    return latest_;
  }

 private:
  Mark total_;
  Sample latest_;
};

}  // namespace sluice::core
