#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "base/vocabulary.h"

namespace sluice::transfer {

// Decides whether a path's chunks are compressed, by timing the path with and without LZ4. It
// starts raw, tries LZ4 when small samples predict a gain, and keeps it only while it is faster. It
// reads no clock. Thread-safe.
class CodecChoice {
 public:
  enum class Action { send_raw, sample, compress };

  // `threads` can compress at once.
  explicit CodecChoice(std::size_t threads) : threads_(static_cast<double>(threads)) {}

  // What to do with the next chunk. After `sample`, it is sent raw.
  [[nodiscard]] Action next(TimePoint now);
  void sampled(std::uint64_t bytes, std::uint64_t compressed_bytes, Duration time);

  // A chunk with this many of the objects' own bytes has been acknowledged. `compressed` is
  // whether `next` said to compress it.
  void delivered(std::uint64_t bytes, bool compressed, TimePoint now);
  // The path has run out of work, so the time until its next chunk is not counted.
  void pause();

 private:
  // Chunks that were treated alike, and the time for which they kept the path busy.
  struct Window {
    Duration length{};
    std::uint64_t chunks = 0;
    std::uint64_t bytes = 0;
    double sample_bytes = 0;
    double sample_compressed_bytes = 0;
    double sample_seconds = 0;
  };

  void evaluate_window(double rate, TimePoint now);
  [[nodiscard]] double predicted_rate() const;

  double threads_;
  std::mutex mutex_;
  bool compressing_ = false;
  Window window_;
  std::optional<TimePoint> timed_until_;  // none in a pause
  double raw_rate_ = 0;
  TimePoint raw_rate_at_;
  TimePoint next_sample_at_;
  TimePoint next_trial_at_;
  Duration backoff_{};  // after the last trial, if it failed
};

}  // namespace sluice::transfer
