#pragma once

#include <string>
#include <vector>

#include "base/logger.h"
#include "sluice/notice.h"
#include "worker/notices/source.h"
#include "worker/notices/system_info.h"

namespace sluice::notices {

// Where a worker runs, and how it hears there that it must leave.
struct Platform {
  // Such as "AWS" and "Kubernetes". Empty if the machine shows none.
  std::vector<std::string> names;
  // The cloud's sources come first. Signals are not among them.
  Sources sources;
  // What to try when a source of the cloud cannot be read.
  std::string remedy;
  // The machine's id where no source knows it, or empty.
  std::string node;
  // The length of the usual notice here.
  Duration notice{};
  // The least to expect, which is less where the platform is known to cut notices short.
  Duration shortest_notice{};
};

// Makes the sources that suit the options and the machine, and logs the choice. It reads from none
// of them. Throws Errc::invalid_argument if an option or a vendor's variable is wrong.
[[nodiscard]] Platform find_platform(const NoticeOptions& options, const SystemInfo& system_info,
                                     const Logger& log);

// Returns the platform's id for this machine, or empty. Throws Error if the id exists but cannot be
// read.
[[nodiscard]] std::string read_machine_id(const Platform& platform);

// The same for its zone.
[[nodiscard]] std::string read_zone(const Platform& platform);

// Takes over SIGTERM, and the signal that the options name.
[[nodiscard]] Sources catch_signals(const NoticeOptions& options, const SystemInfo& system_info,
                                    const Logger& log);

}  // namespace sluice::notices
