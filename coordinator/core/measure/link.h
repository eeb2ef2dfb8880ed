#pragma once

#include <cstdint>
#include <map>

#include <boost/unordered/unordered_flat_map.hpp>

#include "base/vocabulary.h"

namespace sluice::core {

// What is known of one direction of a worker's link. A path shows only the slower of its two ends,
// so the rate is what this end has proved that it can do, and the truth may be more.
class RateEstimate {
 public:
  // Bytes a second, or 0 before any measurement.
  [[nodiscard]] double rate() const { return rate_; }
  [[nodiscard]] TimePoint measured_at() const { return measured_at_; }
  [[nodiscard]] bool carries_data() const { return paths_ > 0; }
  // Whether it has lately been offered more than `rate`, and did not carry it.
  [[nodiscard]] bool proved_full(TimePoint now) const;
  // Whether its paths, at any time since `since`, asked for more than `rate` together.
  [[nodiscard]] bool contended_since(TimePoint since) const;

  // A path that should carry `expected` bytes a second starts or stops.
  void open_path(double expected, TimePoint now);
  void close_path(double expected, TimePoint now);
  // Counts bytes that crossed between `began` and `now`, toward the sum over all its paths.
  void carried(std::uint64_t bytes, TimePoint began, TimePoint now);

  // How much of `in_flight` has probably not crossed yet. Large objects show no progress on the
  // way.
  [[nodiscard]] std::uint64_t still_to_carry(std::uint64_t in_flight, TimePoint now) const;

  // Learns from a path that had both of its ends to itself.
  friend void observe(RateEstimate& out, RateEstimate& in, double rate, TimePoint now);
  // Learns from a path that may have shared them, and so only shows a least rate.
  void raise(double rate, TimePoint now);
  // Whether a sample from `out` to `in` could show something that no earlier sample could.
  friend bool untested(const RateEstimate& out, const RateEstimate& in);

 private:
  [[nodiscard]] bool oversubscribed() const;

  double rate_ = 0;
  double fastest_peer_ = 0;
  TimePoint measured_at_ = kLongAgo;
  TimePoint full_at_ = kLongAgo;
  TimePoint contended_at_ = kLongAgo;
  std::uint32_t paths_ = 0;
  double offered_ = 0;
  TimePoint progress_at_;
  TimePoint window_start_;
  double window_bytes_ = 0;
};

// Failures on the way to one peer.
struct PeerBackoff {
  std::uint32_t failures = 0;
  // Nothing is sent there before this time.
  TimePoint retry_at;
  // No plan counts on the peer before this time.
  TimePoint distrusted_until;
};

// What has been measured of one worker's link.
struct Link {
  RateEstimate out;
  RateEstimate in;
  // What each object costs the worker when it sends, beyond its bytes.
  double object_seconds = 0;
  double round_trip_seconds = 0;
  // When it last sent real objects, or a probe in their place, and whether it has received either.
  TimePoint sampled_at = kLongAgo;
  bool has_received = false;
  std::map<WorkerId, PeerBackoff> backoffs;

  // What a transfer on an idle path takes beyond its bytes and objects: two round trips for the
  // command, the offer and the receipt, and from one to three for slow start. A sample is credited
  // with the least, and an estimate charged the most.
  [[nodiscard]] double least_startup_seconds() const { return 3 * round_trip_seconds; }
  [[nodiscard]] double most_startup_seconds() const { return 5 * round_trip_seconds; }
  // A costly failure makes the peer distrusted at once.
  void failed_to_reach(WorkerId peer, bool costly, TimePoint now);
  [[nodiscard]] bool trusts(WorkerId peer, TimePoint now) const;
};

// Has an entry for each member. Probes and Sends both teach it.
using Links = boost::unordered_flat_map<WorkerId, Link>;

// `alone` says that nothing else used either end during the measurement.
void learn_from_probe(Link& from, Link& to, const ProbeResult& result, bool alone, TimePoint now);
void learn_from_transfer(Link& from, Link& to, const Sample& sample, bool alone, TimePoint now);

}  // namespace sluice::core
