#include "transfer/data/probe.h"

#include <algorithm>
#include <random>
#include <utility>

namespace sluice::transfer {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kBulkRounds = 3;
constexpr std::size_t kShortRounds = 5;
constexpr Duration kLongRoundTrip = std::chrono::milliseconds{5};
constexpr std::uint64_t kFirstBulkBytes = 16U << 10U;
constexpr std::uint64_t kNoiseBytes = 256U << 10U;
constexpr double kWorthGrowing = 1.5;
constexpr double kFastestGrowth = 8;
// A round that was sized for a fast link is far too large if the link then slows. It is aborted
// once it has outlasted the whole probe by this much, so that it does not take bandwidth from a
// drain.
constexpr Duration kLongestOverrun = std::chrono::seconds{1};
constexpr std::uint64_t kSmallObjects = 256;
constexpr std::uint64_t kSmallObjectBytes = 16;
// What a real object costs beyond a made-up one: both stores, the directory and the core. It is the
// gap that scripts/bench showed between the two, and a drain's own samples then replace it.
constexpr std::chrono::microseconds kBookkeepingPerObject{2};

using Noise = std::vector<std::uint64_t>;

// Incompressible, so that nothing on the path can shrink it.
std::shared_ptr<const Noise> make_noise() {
  auto noise = std::make_shared<Noise>(kNoiseBytes / sizeof(Noise::value_type));
  std::ranges::generate(*noise, std::mt19937_64());
  return noise;
}

Payload repeat(const std::shared_ptr<const Noise>& noise, const ObjectRef& object,
               std::uint64_t size) {
  const auto bytes = std::as_bytes(std::span(*noise));
  Payload payload{.info = {object.key, object.version, size}, .owner = noise};
  for (std::uint64_t left = size; left > 0; left -= payload.parts.back().size()) {
    payload.parts.push_back(bytes.first(std::min<std::uint64_t>(left, bytes.size())));
  }
  return payload;
}

class Probe : public std::enable_shared_from_this<Probe> {
 public:
  Probe(ProbeSend send, Duration duration, std::uint64_t most_bytes,
        std::function<void(std::optional<ProbeResult>)> done)
      : send_(std::move(send)),
        duration_(duration),
        bytes_left_(most_bytes),
        done_(std::move(done)) {}

  // The first round opens the connection, and does not count.
  void start() { round(0, 0, &Probe::after_connecting); }

 private:
  using Step = void (Probe::*)(Duration);

  void round(std::uint64_t count, std::uint64_t size, Step next) {
    bytes_left_ -= std::min(bytes_left_, count * size);
    send_(
        [noise = noise_, size](const ObjectRef& object) { return repeat(noise, object, size); },
        std::vector(count, ObjectRef{"probe", 1}),
        size > kFirstBulkBytes ? std::optional(duration_ + kLongestOverrun) : std::nullopt,
        [self = shared_from_this(), next, began = Clock::now()](const std::optional<Error>& error) {
          if (error) {
            self->done_(std::nullopt);
          } else {
            std::invoke(next, *self, Clock::now() - began);
          }
        });
  }

  void after_connecting(Duration /*time*/) { round(0, 0, &Probe::after_empty); }

  // Empty and small rounds are so short that scheduling delay can dominate them. That delay is no
  // cost of the path or of an object, so the quickest round counts.
  void after_empty(Duration time) {
    times_.push_back(time);
    if (needs_more_short_rounds()) return round(0, 0, &Probe::after_empty);
    result_.round_trip = std::ranges::min(std::exchange(times_, {}));
    round(kSmallObjects, kSmallObjectBytes, &Probe::after_small);
  }

  // On a long link that delay matters little, and each round is dear.
  [[nodiscard]] bool needs_more_short_rounds() const {
    const bool is_long = std::max(result_.round_trip, std::ranges::min(times_)) > kLongRoundTrip;
    return times_.size() < (is_long ? 2 : kShortRounds);
  }

  void after_small(Duration time) {
    times_.push_back(on_the_wire(time));
    if (needs_more_short_rounds()) {
      return round(kSmallObjects, kSmallObjectBytes, &Probe::after_small);
    }
    const Duration bookkeeping = kBookkeepingPerObject * std::int64_t{kSmallObjects};
    result_.small = {kSmallObjects * kSmallObjectBytes, kSmallObjects,
                     std::ranges::min(std::exchange(times_, {})) + bookkeeping};
    round(1, bulk_bytes_, &Probe::after_bulk);
  }

  // Rounds grow until a few of them fill the probe's duration. One slow round does not end the
  // growth, because the next round of that size can resume it.
  void after_bulk(Duration time) {
    const Duration net = on_the_wire(time);
    times_.push_back(net);
    if (bytes_left_ == 0) {
      result_.bulk = {bulk_bytes_, 1, net};
      return done_(result_);
    }
    const double growth = to_seconds(duration_) / kBulkRounds / to_seconds(net);
    if (bulk_bytes_ < kMaxProbeBytes && growth > kWorthGrowing) {
      const double bytes = static_cast<double>(bulk_bytes_) * std::min(growth, kFastestGrowth);
      bulk_bytes_ = std::min(static_cast<std::uint64_t>(bytes), kMaxProbeBytes);
      times_.clear();
    } else if (times_.size() >= kBulkRounds) {
      std::ranges::sort(times_);
      result_.bulk = {bulk_bytes_, 1, times_[kBulkRounds / 2]};
      return done_(result_);
    }
    // One large round shows more than two small ones, so the last takes all that is left.
    if (bytes_left_ / 2 < bulk_bytes_) {
      bulk_bytes_ = bytes_left_ = std::min(bytes_left_, kMaxProbeBytes);
    }
    round(1, bulk_bytes_, &Probe::after_bulk);
  }

  // Subtracts a round's two round trips: one for the offer, and one for the acknowledgement. Half
  // of the round's time is also an upper bound on the round trip, which corrects a first
  // measurement that was too long.
  Duration on_the_wire(Duration time) {
    result_.round_trip = std::min(result_.round_trip, time / 2);
    constexpr int kLeastShare = 16;
    return std::max(time - (2 * result_.round_trip), time / kLeastShare);
  }

  ProbeSend send_;
  Duration duration_;
  std::uint64_t bytes_left_;
  std::function<void(std::optional<ProbeResult>)> done_;
  std::shared_ptr<const Noise> noise_ = make_noise();
  ProbeResult result_;
  std::vector<Duration> times_;  // of the present kind and size of round
  std::uint64_t bulk_bytes_ = kFirstBulkBytes;
};

}  // namespace

void run_probe(ProbeSend send, Duration duration, std::uint64_t most_bytes,
               std::function<void(std::optional<ProbeResult>)> done) {
  std::make_shared<Probe>(std::move(send), duration, most_bytes, std::move(done))->start();
}

}  // namespace sluice::transfer
