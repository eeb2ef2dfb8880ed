#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sluice/types.h"

namespace sluice {

// How many machines to keep, and when to terminate one. Without a provider, only `lease` and the
// caps on requeues matter.
struct FleetOptions {
  std::uint32_t min = 0;
  std::uint32_t max = 100;
  // Ends a machine that has had no task, read or write for this long, even one that `scale` asked
  // for. If empty, only machines above the target end for idleness, after 5 minutes.
  std::optional<Duration> idle_timeout;
  Duration boot_timeout = std::chrono::minutes{5};
  Duration reconcile_every = std::chrono::seconds{5};
  // A worker that is silent for this long is lost.
  Duration lease = std::chrono::seconds{10};
  // Kinds of machine, in order of preference. Only the provider knows what the names mean.
  std::vector<std::string> pools;
  // A launch that has not joined by now is made again in the next pool.
  Duration fallback_after = std::chrono::minutes{2};
  // How many machines an hour may be replaced on a risk hint alone.
  std::uint32_t hint_launches = 0;
  // Whether Sluice may terminate every machine that the provider lists, including those that it did
  // not launch.
  bool adopt = false;
  // How often one task may be requeued. 0 fails it.
  std::uint32_t requeue_preempted = 3;
  std::uint32_t requeue_failed = 0;
};

enum class ProviderKind {
  local,    // each machine is a process on this one, and `launch` is the worker itself
  command,  // any cloud, through three commands
};

// Each command is a program and its arguments. No shell reads them.
struct ProviderOptions {
  ProviderKind kind = ProviderKind::local;
  std::vector<std::string> launch;
  std::vector<std::string> terminate;
  std::vector<std::string> list;
  Duration timeout = std::chrono::seconds{60};
};

// The tasks that were running on a worker when it went.
struct LostTasks {
  std::string worker;
  std::uint32_t count = 0;
  // Its machine was taken away. Otherwise the worker failed on a machine that was still up.
  bool preempted = false;
  std::uint32_t max_requeues = 0;

  // Whether a task should run again, or fail.
  [[nodiscard]] bool should_requeue(std::uint32_t earlier_requeues) const {
    return earlier_requeues < max_requeues;
  }
};

}  // namespace sluice
