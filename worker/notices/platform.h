#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/logger.h"
#include "sluice/notice.h"
#include "worker/notices/dates.h"
#include "worker/notices/source.h"
#include "worker/notices/system_info.h"

namespace sluice::notices {

// Where a worker runs, and how it hears there that it must leave.
struct Platform {
  // Such as "AWS" and "Kubernetes". Empty if the machine shows none.
  std::vector<std::string> names;
  // The cloud's sources come first. Signals are not among them.
  Sources sources;
  // Those of the sources that know the machine's id, in order of preference.
  std::vector<Source*> identifiers;
  // The machine's id where no source knows it, or empty.
  std::string node;
  // The length of the usual notice here.
  Duration notice{};
  // The least to expect, which is less where the platform is known to cut notices short.
  Duration shortest_notice{};

  // The length of SIGTERM unless `kill_time` says otherwise: the options', or the usual one here.
  Duration sigterm_grace{};
  // The platform's usual notice is the system's shutdown, whose length cannot be counted on.
  bool shuts_down_unannounced = false;

  // These ask the platform, for a bounded time, and return nothing if it does not say. They are
  // empty where it cannot be asked.
  // When a process that has just had SIGTERM will be killed.
  std::function<std::optional<TimePoint>()> kill_time;
  // When the worker's job ends.
  std::function<std::optional<WallTime>()> end_of_run;
  // The most that it gives this worker after a SIGTERM.
  std::function<std::optional<Duration>()> longest_notice;
};

// Makes the sources that suit the options and the machine, and logs the choice. It reads from none
// of them. Throws Errc::invalid_argument if an option or a vendor's variable is wrong.
[[nodiscard]] Platform find_platform(const NoticeOptions& options, const SystemInfo& system_info,
                                     const Logger& log);

// Shortens the expected notices to the longest one. It may ask the platform, for a bounded time.
void limit_notices(Platform& platform);

}  // namespace sluice::notices
