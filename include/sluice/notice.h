#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "sluice/types.h"

namespace sluice {

enum class NoticeSource {
  automatic,  // the platform that this machine's own files and variables point to
  aws,
  gcp,
  azure,
  alibaba,
  signal,      // no metadata service, and no Kubernetes API
  kubernetes,  // the Kubernetes API, and no metadata service
};

// How a spot-aware worker learns that its machine is going. By default, SIGTERM is a notice too.
struct NoticeOptions {
  NoticeSource source = NoticeSource::automatic;
  // Replaces the platform's metadata address, as in "http://127.0.0.1:8111".
  std::string metadata_url;
  // The length of a notice that carries no time. If empty, the platform's default, or 30 s.
  std::optional<Duration> grace;
  // One more signal that is a notice, such as SIGUSR1.
  std::optional<int> signal;
  // A file whose presence is a notice. It may hold a date or a duration.
  std::string file;
  // When the worker has to be gone. If empty, the end of its Slurm job, if it has one.
  std::optional<std::chrono::system_clock::time_point> deadline;
  // How long before a distant deadline the worker treats it as a notice. If empty, an hour for a
  // platform's event. For `deadline` it is 15 minutes, or half of the time left if that is less.
  std::optional<Duration> lead;
  // Leave when the platform hints at a raised risk, instead of only being avoided as a destination.
  bool drain_on_risk = false;
  // Let Azure start an event early, once every machine that it lists has been drained.
  bool acknowledge = false;
  // The length of SIGTERM as a notice. If empty, `grace`, or else the platform's. It is never
  // longer than the platform says that it allows.
  std::optional<Duration> sigterm_grace;
  // If false, SIGTERM is left to the application, which can pass it on with `Worker::drain`.
  bool handle_sigterm = true;
};

}  // namespace sluice
