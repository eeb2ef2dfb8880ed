#include "worker/store/bucket/probe.h"

#include <algorithm>
#include <random>

#include "worker/store/bucket/format.h"

namespace sluice::bucket {
namespace {

constexpr std::uint64_t kFirstRoundBytes = std::uint64_t{256} << 10U;
constexpr std::uint64_t kLargestRoundBytes = std::uint64_t{32} << 20U;
constexpr std::uint64_t kPieceBytes = std::uint64_t{2} << 20U;

// An empty round shows the round trip. Later ones grow until the time or the bytes are used up.
class Probe : public std::enable_shared_from_this<Probe> {
 public:
  Probe(Bucket& bucket, Duration duration, std::uint64_t most_bytes,
        std::function<void(std::optional<ProbeResult>)> done)
      : bucket_(bucket), duration_(duration), bytes_left_(most_bytes), done_(std::move(done)) {
    std::ranges::generate(noise_, std::mt19937_64());
  }

  // Each piece has a marker's name, so that the prefix's owner deletes it if this process dies.
  void start_round(std::uint64_t bytes) {
    bytes_left_ -= bytes;
    const auto operation = bucket_.pool.begin(
        0, {[self = shared_from_this(), bytes,
             began = std::chrono::steady_clock::now()](const std::optional<Error>& error) {
          if (error) return self->end({});
          self->after_round(bytes, std::chrono::steady_clock::now() - began);
        }});
    std::uint64_t left = bytes;
    for (std::size_t piece = 0; piece == 0 || left > 0; ++piece) {
      if (piece == names_.size()) {
        names_.push_back(random_segment_name(bucket_.folder, 0) + std::string(kMarkerSuffix));
      }
      const auto body = std::as_bytes(std::span(noise_)).first(std::min(left, kPieceBytes));
      left -= body.size();
      operation->add([&s3 = bucket_.s3, name = names_[piece], body](const Control& control) {
        s3.put(name, {transfer::to_buffer(body)}, control);
      });
    }
  }

 private:
  void after_round(std::uint64_t bytes, Duration elapsed) {
    if (bytes == 0) {
      result_.round_trip = elapsed;
      if (bytes_left_ == 0) return end({});
      return start_round(std::min(bytes_left_, kFirstRoundBytes));
    }
    result_.bulk = {bytes, 1, std::max(elapsed - result_.round_trip, elapsed / 2)};
    const double fits = static_cast<double>(bytes) * to_seconds(duration_) / to_seconds(elapsed);
    const std::uint64_t next =
        std::min({static_cast<std::uint64_t>(fits), bytes_left_, kLargestRoundBytes});
    next > 2 * bytes ? start_round(next) : end(result_);
  }

  void end(const std::optional<ProbeResult>& result) {
    const auto removal =
        bucket_.pool.begin(0, {[done = done_, result](const auto&) { done(result); }});
    for (const std::string& name : names_) {
      removal->add([&s3 = bucket_.s3, name](const Control& control) { s3.remove(name, control); });
    }
  }

  Bucket& bucket_;
  Duration duration_;
  std::uint64_t bytes_left_;
  std::function<void(std::optional<ProbeResult>)> done_;
  std::vector<std::uint64_t> noise_ =
      std::vector<std::uint64_t>(kPieceBytes / sizeof(std::uint64_t));
  std::vector<std::string> names_;
  ProbeResult result_;
};

}  // namespace

void probe(Bucket& bucket, Duration duration, std::uint64_t most_bytes,
           std::function<void(std::optional<ProbeResult>)> done) {
  std::make_shared<Probe>(bucket, duration, most_bytes, std::move(done))->start_round(0);
}

}  // namespace sluice::bucket
