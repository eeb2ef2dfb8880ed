#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sluice/policy.h"
#include "sluice/types.h"

// A fleet and what happens to it. Times count from the start of the simulation.
namespace sluice::sim {

struct ObjectGroup {
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  std::optional<Duration> recompute;
};

struct BandwidthChange {
  Duration at{};
  // 0 stalls the link.
  double to = 0;
};

struct WorkerSpec {
  std::string name;
  std::uint64_t memory = 0;
  // Bytes a second, each way.
  double bandwidth = 0;
  // The sender's extra time for each object.
  Duration per_object{};
  std::vector<ObjectGroup> objects;
  std::optional<Duration> notice_at;
  // The machine is spot, and dies this long after its notice. Without it, a drain has no deadline.
  std::optional<Duration> grace;
  std::optional<Duration> withdrawn_at;
  // An unannounced death.
  std::optional<Duration> dies_at;
  // Empty if it never does.
  std::optional<Duration> joins_at = Duration{};
  std::optional<Duration> announced_at;
  std::optional<Duration> at_risk_from;
  bool parking = false;
  std::vector<BandwidthChange> bandwidth_changes;
  // Whether its notice says that the deadline is firm.
  bool firm = true;
  std::string zone;
  // The parking worker stands for a bucket, which takes `bandwidth` from all senders together.
  bool is_bucket = false;
};

// What the fleet's users do meanwhile. Objects are numbered in the order of their workers.
struct Edit {
  enum class Kind { overwrite, copy, remove };
  Duration at{};
  Kind kind = Kind::overwrite;
  std::uint32_t object = 0;
  // The index of the worker to write to. The edit is skipped if that one cannot take it.
  std::size_t worker = 0;
};

// What befalls each message between the coordinator and a worker.
struct MessageFaults {
  std::uint64_t seed = 0;
  double loss_chance = 0;
  double delay_chance = 0;
  Duration longest_delay{};
};

struct Scenario {
  Policy policy;
  std::vector<WorkerSpec> workers;
  std::vector<Edit> edits;
  MessageFaults faults;
};

}  // namespace sluice::sim
