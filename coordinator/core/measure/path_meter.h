#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "base/vocabulary.h"

namespace sluice::core {

// Turns the ends of the Sends on one path into samples, from the time that the path becomes busy
// until it is idle again.
class PathMeter {
 public:
  static constexpr Duration kSampleLength = std::chrono::milliseconds{500};
  static constexpr Duration kLongestSample = std::chrono::seconds{4};

  explicit PathMeter(TimePoint now) : began_at_(now) {}

  // Returns a sample whenever kSampleLength of steady flow has passed. The first Send pays for
  // latency and slow start, and the last gains from bytes that crossed beside earlier ones, so
  // neither is part of one.
  //
  // Sends that overlap end unevenly, so a sample of that length can be a quarter off. A drain must
  // see a change at once. Spare copies have time, and their amount follows the rate, so each of
  // their samples is as long as the flow before it, up to kLongestSample.
  [[nodiscard]] std::optional<Sample> add(const Sample& send, bool is_last, bool is_spare,
                                          TimePoint now) {
    whole_ = {whole_.bytes + send.bytes, whole_.objects + send.objects, now - began_at_};
    if (is_last) return {};
    if (!steady_since_) {
      steady_since_ = now;
      return {};
    }
    steady_ = {steady_.bytes + send.bytes, steady_.objects + send.objects, now - *steady_since_};
    const Duration longest = is_spare ? kLongestSample : kSampleLength;
    if (steady_.elapsed < std::clamp(*steady_since_ - began_at_, kSampleLength, longest)) return {};
    steady_since_ = now;
    return std::exchange(steady_, {});
  }

  // All that has arrived, with the time since the first Send was issued.
  [[nodiscard]] const Sample& whole() const { return whole_; }

 private:
  TimePoint began_at_;
  Sample whole_;
  std::optional<TimePoint> steady_since_;
  Sample steady_;
};

}  // namespace sluice::core
