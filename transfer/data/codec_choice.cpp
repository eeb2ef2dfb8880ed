#include "transfer/data/codec_choice.h"

#include <algorithm>

namespace sluice::transfer {
namespace {

using namespace std::chrono_literals;

// Streams acknowledge in bunches, so a window needs several chunks from each.
constexpr Duration kShortestWindow = 80ms;
constexpr std::uint64_t kFewestChunks = 12;
constexpr Duration kSampleEvery = 10ms;
// A trial of LZ4 needs this much predicted gain, because it also costs the receiver time and may
// fail.
constexpr double kLeastGainForTrial = 1.2;
constexpr Duration kRawRateLifetime = 5s;
constexpr Duration kShortestBackoff = 500ms;
constexpr Duration kLongestBackoff = 16s;

}  // namespace

CodecChoice::Action CodecChoice::next(TimePoint now) {
  const std::scoped_lock lock(mutex_);
  if (!timed_until_) timed_until_ = now;
  if (compressing_ && now - raw_rate_at_ > kRawRateLifetime) {
    compressing_ = false;
    window_ = {};
  }
  if (compressing_) return Action::compress;
  if (now < next_sample_at_) return Action::send_raw;
  next_sample_at_ = now + kSampleEvery;
  return Action::sample;
}

void CodecChoice::sampled(std::uint64_t bytes, std::uint64_t compressed_bytes, Duration time) {
  const std::scoped_lock lock(mutex_);
  window_.sample_bytes += static_cast<double>(bytes);
  window_.sample_compressed_bytes += static_cast<double>(compressed_bytes);
  window_.sample_seconds += to_seconds(time);
}

void CodecChoice::delivered(std::uint64_t bytes, bool compressed, TimePoint now) {
  const std::scoped_lock lock(mutex_);
  window_.length += now - timed_until_.value_or(now);
  timed_until_ = now;
  // Chunks from before a change can fill a whole window, and would be timed as the new codec's.
  if (compressed != compressing_) {
    window_.length = {};
    window_.chunks = window_.bytes = 0;
    return;
  }
  window_.bytes += bytes;
  if (++window_.chunks < kFewestChunks || window_.length < kShortestWindow) return;
  evaluate_window(static_cast<double>(window_.bytes) / to_seconds(window_.length), now);
  window_ = {};
}

void CodecChoice::pause() {
  const std::scoped_lock lock(mutex_);
  timed_until_.reset();
}

void CodecChoice::evaluate_window(double rate, TimePoint now) {
  if (!compressing_) {
    raw_rate_ = rate;
    raw_rate_at_ = now;
    compressing_ = now >= next_trial_at_ && predicted_rate() > rate * kLeastGainForTrial;
  } else if (rate > raw_rate_) {
    backoff_ = {};
  } else {
    compressing_ = false;
    backoff_ = std::clamp(2 * backoff_, kShortestBackoff, kLongestBackoff);
    next_trial_at_ = now + backoff_;
  }
}

// Predicts the rate with LZ4, which the link or the processors limit, whichever is slower.
double CodecChoice::predicted_rate() const {
  if (window_.sample_compressed_bytes == 0 || window_.sample_seconds == 0) return 0;
  return std::min(raw_rate_ * window_.sample_bytes / window_.sample_compressed_bytes,
                  threads_ * window_.sample_bytes / window_.sample_seconds);
}

}  // namespace sluice::transfer
