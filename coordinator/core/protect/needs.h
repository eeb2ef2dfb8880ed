#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "coordinator/core/view.h"

// Which objects need a spare copy, and which have one that they do not need. It is a function of
// the present state alone.
namespace sluice::core {

// Objects of one group that a worker is to copy.
struct WantedCopies {
  const Member* from = nullptr;
  GroupId group = 0;
  std::uint64_t objects = 0;
  // The mean size of the group's objects, rounded up, and the size of them all.
  std::uint64_t object_bytes = 0;
  std::uint64_t bytes = 0;
  double worth = 0;
  bool keeps_two = false;
  SendPurpose purpose = SendPurpose::spare;
  // They are safe from the loss of one machine. Only a receiver that is not spot would help.
  bool is_against_wave = false;
};

// Spare copies on `holder` of objects on `keeper`: the least valuable ones, up to so many bytes.
struct NeedlessCopies {
  WorkerId keeper = 0;
  WorkerId holder = 0;
  std::uint64_t bytes = 0;
};

// A worker's unprotected bytes that are not among the wanted copies, by why they are not.
struct Unwanted {
  std::uint64_t in_flight = 0;
  std::uint64_t recent = 0;
  std::uint64_t recomputable = 0;
};

struct Needs {
  // The most valuable come first.
  std::vector<WantedCopies> wanted;
  std::vector<NeedlessCopies> needless;
  std::unordered_map<WorkerId, Unwanted> unwanted;
  // The workers whose single objects must be known before any can be copied.
  std::vector<WorkerId> unlisted;
};

[[nodiscard]] Needs find_needs(const View& view);

// The least notice that the worker can count on. Empty if it is not spot.
[[nodiscard]] std::optional<Duration> shortest_notice(const Member& member);
// The time for sending that such a notice leaves, by estimates without the safety factor.
[[nodiscard]] double seconds_to_send(Duration notice, const Policy& policy);
// How long the worker would take to send so much.
[[nodiscard]] double seconds_for(const View& view, const Exposure& exposure, double assumed_rate);

}  // namespace sluice::core
