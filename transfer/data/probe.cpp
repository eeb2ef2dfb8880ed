#include "transfer/data/probe.h"

#include <algorithm>
#include <random>

namespace sluice::transfer {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kMinRounds = 3;
constexpr std::uint64_t kFirstBulkBytes = 64U << 10U;
constexpr std::uint64_t kMaxBulkBytes = kMaxProbeBytes / 4;
// A bulk round should last at least this share of the probe.
constexpr int kRoundsPerProbe = 8;
constexpr std::uint64_t kSmallObjects = 256;
constexpr std::uint64_t kSmallObjectBytes = 16;

using Noise = std::vector<std::uint64_t>;

// Incompressible, so that nothing on the path can shrink it.
std::shared_ptr<const Noise> make_noise() {
  auto noise = std::make_shared<Noise>(kFirstBulkBytes / sizeof(Noise::value_type));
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
  Probe(ProbeSend send, Duration duration, std::function<void(std::optional<ProbeResult>)> done)
      : send_(std::move(send)), duration_(duration), done_(std::move(done)) {}

  // The first round opens the connection, and does not count.
  void start() { round(0, 0, &Probe::after_connecting); }

 private:
  using Step = void (Probe::*)(Duration);

  void round(std::uint64_t count, std::uint64_t size, Step next) {
    send_(
        [noise = noise_, size](const ObjectRef& object) { return repeat(noise, object, size); },
        std::vector(count, ObjectRef{"probe", 1}),
        [self = shared_from_this(), next, began = Clock::now()](const std::optional<Error>& error) {
          if (error) {
            self->done_(std::nullopt);
          } else {
            std::invoke(next, *self, Clock::now() - began);
          }
        });
  }

  void after_connecting(Duration /*time*/) { round(0, 0, &Probe::after_empty); }

  void after_empty(Duration time) {
    times_.push_back(time);
    if (times_.size() < kMinRounds) return round(0, 0, &Probe::after_empty);
    result_.round_trip = take_median();
    round(kSmallObjects, kSmallObjectBytes, &Probe::after_small);
  }

  void after_small(Duration time) {
    times_.push_back(on_the_wire(time));
    if (times_.size() < kMinRounds) {
      return round(kSmallObjects, kSmallObjectBytes, &Probe::after_small);
    }
    result_.small = {kSmallObjects * kSmallObjectBytes, kSmallObjects, take_median()};
    bulk_began_ = Clock::now();
    round(1, bulk_bytes_, &Probe::after_bulk);
  }

  // Rounds grow until they are long enough to time. One slow round does not end the growth: the
  // next at that size shows it up.
  void after_bulk(Duration time) {
    const Duration net = on_the_wire(time);
    const Duration spent = Clock::now() - bulk_began_;
    times_.push_back(net);
    const Duration long_enough = duration_ / kRoundsPerProbe;
    const bool may_grow = bulk_bytes_ < kMaxBulkBytes && spent < 2 * duration_;
    if (may_grow && net < long_enough && times_.size() < kMinRounds) {
      bulk_bytes_ = std::min(bulk_bytes_ * (4 * net < long_enough ? 4 : 2), kMaxBulkBytes);
      times_.clear();
    } else if (times_.size() >= kMinRounds && spent + time > duration_) {
      result_.bulk = {bulk_bytes_, 1, take_median()};
      return done_(result_);
    }
    round(1, bulk_bytes_, &Probe::after_bulk);
  }

  // A round with a payload takes two round trips: one for room, and one for the acknowledgement.
  [[nodiscard]] Duration on_the_wire(Duration time) const {
    constexpr int kLeastShare = 16;
    return std::max(time - (2 * result_.round_trip), time / kLeastShare);
  }

  Duration take_median() {
    std::ranges::sort(times_);
    const Duration median = times_[times_.size() / 2];
    times_.clear();
    return median;
  }

  ProbeSend send_;
  Duration duration_;
  std::function<void(std::optional<ProbeResult>)> done_;
  std::shared_ptr<const Noise> noise_ = make_noise();
  ProbeResult result_;
  std::vector<Duration> times_;  // of the present kind and size of round
  std::uint64_t bulk_bytes_ = kFirstBulkBytes;
  TimePoint bulk_began_;
};

}  // namespace

void run_probe(ProbeSend send, Duration duration,
               std::function<void(std::optional<ProbeResult>)> done) {
  std::make_shared<Probe>(std::move(send), duration, std::move(done))->start();
}

}  // namespace sluice::transfer
