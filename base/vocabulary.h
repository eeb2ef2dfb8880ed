#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "sluice/types.h"

// Values that the parts of Sluice pass to each other, but that are no part of its API.
namespace sluice {

using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;

// A worker keeps one id for its life, across connections and coordinators. It is never 0.
using WorkerId = std::uint64_t;
using CommandId = std::uint64_t;
using DrainId = std::uint64_t;

// Longer durations are refused as input, so that sums of times cannot overflow.
inline constexpr Duration kLongestDuration = std::chrono::hours{24 * 365 * 10};
inline constexpr TimePoint kLongAgo{-kLongestDuration};

// Names an object. Several keys may have the same version.
struct ObjectRef {
  std::string key;
  std::uint64_t version = 0;

  bool operator==(const ObjectRef&) const = default;
};

[[nodiscard]] inline ObjectRef ref_of(const ObjectInfo& object) {
  return {object.key, object.version};
}

// A warning that a worker or its machine will go.
struct Notice {
  // The source of the notice, such as "aws" or "signal". Only the same source can withdraw it.
  std::string source;
  // Empty if there is no deadline.
  std::optional<Duration> time_left;
  // A platform's notice covers every worker on the machine.
  bool whole_machine = false;
  // Someone who controls the kill has stated the deadline. Otherwise it is only assumed.
  bool firm = false;

  bool operator==(const Notice&) const = default;
};

// What a worker knows of the ways in which its machine may go.
struct Site {
  // Empty if it is unknown.
  std::string zone;
  // The least notice to expect, if that is less than the usual one.
  std::optional<Duration> shortest_notice;

  bool operator==(const Site&) const = default;
};

// What went over a path, and how long it took without the round trip.
struct Sample {
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  Duration elapsed{};
};

struct ProbeResult {
  Duration round_trip{};
  Sample bulk;   // shows the rate
  Sample small;  // many tiny objects, which show the cost of each
};

// The new tasks that a worker may start. By default, any.
struct Admission {
  bool open = true;
  // If set, only tasks that should end within this time,
  std::optional<Duration> within;
  // and whose outputs, all together, are no larger than this.
  std::optional<std::uint64_t> output_bytes;

  bool operator==(const Admission&) const = default;
};

[[nodiscard]] constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Saturates, so that an estimate from a tiny rate stays a valid duration.
[[nodiscard]] constexpr Duration from_seconds(double seconds) {
  if (seconds >= to_seconds(kLongestDuration)) return kLongestDuration;
  if (seconds <= -to_seconds(kLongestDuration)) return -kLongestDuration;
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace sluice

template <>
struct std::hash<sluice::ObjectRef> {
  std::size_t operator()(const sluice::ObjectRef& object) const {
    return std::hash<std::string>{}(object.key) ^ object.version;
  }
};
