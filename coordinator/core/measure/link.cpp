#include "coordinator/core/measure/link.h"

#include <algorithm>
#include <utility>

#include "sluice/policy.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// Two rates differ for real, and not by noise, when one is under this share of the other.
constexpr double kClearlyLess = 0.7;
constexpr double kAboutEqual = 1.05;
constexpr Duration kWindow = 1s;
constexpr Duration kProofLasts = 20s;

// A token bucket of half a megabyte makes a smaller sample look over an eighth faster than it is.
constexpr std::uint64_t kTellingBytes = 4U << 20U;
constexpr double kTellingSeconds = 0.5;
// A small sample that takes up to this many times as long as expected is ignored. The default
// safety factor covers that much, and a long drain would outrun the margin with any more.
constexpr double kIgnoredSlowdown = Policy{}.safety_factor;
constexpr Duration kFirstBackoff = 50ms;
constexpr Duration kLongestBackoff = 2s;
constexpr Duration kDistrustFor = 30s;
constexpr std::uint32_t kFailuresToDistrust = 3;

double bytes_per_second(std::uint64_t bytes, double seconds) {
  return std::max(1.0, static_cast<double>(bytes) / std::max(seconds, 1e-6));
}

void learn_rate(Link& from, Link& to, double rate, bool alone, TimePoint now) {
  if (alone) {
    observe(from.out, to.in, rate, now);
  } else {
    from.out.raise(rate, now);
    to.in.raise(rate, now);
  }
}

double object_cost(const Sample& sample, double rate) {
  const double on_wire = static_cast<double>(sample.bytes) / rate;
  return std::max(0.0, to_seconds(sample.elapsed) - on_wire) / static_cast<double>(sample.objects);
}

}  // namespace

bool RateEstimate::proved_full(TimePoint now) const { return now - full_at_ < kProofLasts; }

bool RateEstimate::oversubscribed() const { return paths_ > 1 && offered_ > rate_ * kAboutEqual; }

bool RateEstimate::contended_since(TimePoint since) const {
  return oversubscribed() || contended_at_ > since;
}

void RateEstimate::open_path(double expected, TimePoint now) {
  if (paths_++ == 0) {
    progress_at_ = window_start_ = now;
    window_bytes_ = 0;
    offered_ = 0;
  }
  offered_ += expected;
}

void RateEstimate::close_path(double expected, TimePoint now) {
  if (oversubscribed()) contended_at_ = now;
  offered_ -= expected;
  --paths_;
}

void RateEstimate::carried(std::uint64_t bytes, TimePoint began, TimePoint now) {
  progress_at_ = now;
  // Counting what crossed before the window would overstate the rate.
  const double share =
      began < window_start_ ? to_seconds(now - window_start_) / to_seconds(now - began) : 1;
  window_bytes_ += static_cast<double>(bytes) * share;
  if (now - window_start_ < kWindow) return;

  const double seen = window_bytes_ / to_seconds(now - window_start_);
  if (seen > rate_ * kAboutEqual) {
    full_at_ = kLongAgo;
  } else if (oversubscribed()) {
    full_at_ = now;
  }
  if (paths_ > 1) raise(seen, now);
  window_start_ = now;
  window_bytes_ = 0;
}

std::uint64_t RateEstimate::still_to_carry(std::uint64_t in_flight, TimePoint now) const {
  const double crossed = std::min(rate_, offered_) * to_seconds(now - progress_at_);
  return static_cast<std::uint64_t>(std::max(0.0, static_cast<double>(in_flight) - crossed));
}

void RateEstimate::raise(double rate, TimePoint now) {
  if (rate < rate_) return;
  rate_ = rate;
  measured_at_ = now;
}

void observe(RateEstimate& out, RateEstimate& in, double rate, TimePoint now) {
  const double believed = std::min(out.rate_, in.rate_);
  const bool slowed = rate < believed * kClearlyLess;
  for (RateEstimate* end : {&out, &in}) {
    if (slowed) {
      // Either end may be at fault. Later samples clear the one that is not.
      end->rate_ = rate;
      end->fastest_peer_ = 0;
      end->full_at_ = kLongAgo;
    } else if (end->rate_ < std::max(rate, believed * kAboutEqual)) {
      end->rate_ = rate;
    }
    end->measured_at_ = now;
  }
  out.fastest_peer_ = std::max(out.fastest_peer_, in.rate_);
  in.fastest_peer_ = std::max(in.fastest_peer_, out.rate_);
}

bool untested(const RateEstimate& out, const RateEstimate& in) {
  const RateEstimate& slower = out.rate_ < in.rate_ ? out : in;
  const double faster = std::max(out.rate_, in.rate_);
  return slower.rate_ == 0 || std::max(slower.rate_, slower.fastest_peer_) < faster * kClearlyLess;
}

void Link::failed_to_reach(WorkerId peer, bool costly, TimePoint now) {
  std::erase_if(backoffs,
                [&](const auto& entry) { return entry.second.retry_at + kDistrustFor < now; });
  PeerBackoff& backoff = backoffs[peer];
  backoff.retry_at =
      now + std::min(kFirstBackoff * (1 << std::min(backoff.failures, 8U)), kLongestBackoff);
  ++backoff.failures;
  const bool distrusted = costly || backoff.failures >= kFailuresToDistrust;
  backoff.distrusted_until = distrusted ? now + kDistrustFor : backoff.retry_at;
}

bool Link::trusts(WorkerId peer, TimePoint now) const {
  const auto it = backoffs.find(peer);
  return it == backoffs.end() || it->second.distrusted_until <= now;
}

void learn_from_probe(Link& from, Link& to, const ProbeResult& result, bool alone, TimePoint now) {
  const double rate = bytes_per_second(result.bulk.bytes, to_seconds(result.bulk.elapsed));
  if (alone || from.round_trip_seconds == 0)
    from.round_trip_seconds = to_seconds(result.round_trip);
  if (to.round_trip_seconds == 0) to.round_trip_seconds = from.round_trip_seconds;
  // A probe must not replace what real objects have shown.
  if (from.sampled_at != kLongAgo) return;
  learn_rate(from, to, rate, alone && !to.has_received, now);
  if (alone && result.small.objects > 0) from.object_seconds = object_cost(result.small, rate);
}

void learn_from_transfer(Link& from, Link& to, const Sample& sample, bool alone, TimePoint now) {
  // One sample cannot tell rate from cost, so it corrects the one that took most of the time.
  constexpr std::uint64_t kSmallObject = 32 << 10;
  const double rate = std::min(from.out.rate(), to.in.rate());
  const double elapsed = to_seconds(sample.elapsed);
  const double overhead = from.object_seconds * static_cast<double>(sample.objects);
  const bool is_first = std::exchange(from.sampled_at, now) == kLongAgo;
  to.has_received = true;
  // A small sample is believed only if the path has slowed, even with the longest start-up.
  const double slow_start = from.most_startup_seconds() - from.least_startup_seconds();
  if (!is_first && rate > 0 && sample.bytes < kTellingBytes && elapsed < kTellingSeconds &&
      elapsed / kIgnoredSlowdown <
          static_cast<double>(sample.bytes) / rate + overhead + slow_start) {
    return;
  }
  if (rate > 0 && (overhead > elapsed / 2 || sample.bytes < sample.objects * kSmallObject)) {
    const double least_rate = bytes_per_second(sample.bytes, elapsed);
    learn_rate(from, to, least_rate, false, now);
    if (alone) from.object_seconds = object_cost(sample, std::max(rate, least_rate));
  } else if (sample.bytes > 0) {
    const double on_wire = std::max(elapsed - overhead, elapsed / 2);
    learn_rate(from, to, bytes_per_second(sample.bytes, on_wire), alone, now);
  }
}

}  // namespace sluice::core
