#pragma once

#include <optional>
#include <utility>

#include "base/vocabulary.h"

namespace sluice::core {

// Turns the ends of the Sends on one path into samples, from the time that the path becomes busy
// until it is idle again.
//
// The first Send pays for latency and slow start, and gains from a token bucket. The last one gains
// from the bytes that crossed beside its predecessor. So the rate is read between the two.
class PathMeter {
 public:
  static constexpr Duration kSampleLength = std::chrono::milliseconds{500};

  explicit PathMeter(TimePoint now) : began_at_(now) {}

  // Returns a sample whenever kSampleLength of steady flow has passed.
  [[nodiscard]] std::optional<Sample> add(const Sample& send, bool is_last, TimePoint now) {
    whole_ = {whole_.bytes + send.bytes, whole_.objects + send.objects, now - began_at_};
    if (is_last) return {};
    if (sends_++ == 0) {
      steady_since_ = now;
      return {};
    }
    steady_ = {steady_.bytes + send.bytes, steady_.objects + send.objects, now - steady_since_};
    if (steady_.elapsed < kSampleLength) return {};
    steady_since_ = now;
    return last_sample_ = std::exchange(steady_, {});
  }

  // All that has arrived, with the time since the first Send was issued.
  [[nodiscard]] const Sample& whole() const { return whole_; }
  [[nodiscard]] bool has_given_sample() const { return last_sample_.has_value(); }
  // The latest stretch of steady flow, if there were enough Sends for one.
  [[nodiscard]] std::optional<Sample> steady() const {
    return last_sample_ || sends_ < kLeastSendsBeforeLast ? last_sample_ : steady_;
  }

 private:
  static constexpr int kLeastSendsBeforeLast = 4;

  TimePoint began_at_;
  Sample whole_;
  int sends_ = 0;
  TimePoint steady_since_;
  Sample steady_;
  std::optional<Sample> last_sample_;
};

}  // namespace sluice::core
