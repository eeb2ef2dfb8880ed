#pragma once

#include <memory>
#include <string>

#include "worker/notices/dates.h"
#include "worker/notices/source.h"

// The sources that need no network.
namespace sluice::notices {

inline constexpr Duration kDeadlineLead = std::chrono::minutes{15};

// Makes the warning for the end of a run, which becomes a notice `lead` before it.
[[nodiscard]] Warning end_of_run(WallTime end, std::optional<Duration> lead);

// A deadline that is known from the start.
[[nodiscard]] std::unique_ptr<Source> make_deadline_source(WallTime deadline,
                                                           std::optional<Duration> lead);

// A notice for as long as the file exists. It is `grace` long unless the file holds a time.
[[nodiscard]] std::unique_ptr<Source> make_file_source(std::string path, Duration grace);

// Stands for a source that may not be used, and fails every reading with `why`.
[[nodiscard]] std::unique_ptr<Source> make_disabled_source(std::string name, std::string why);

}  // namespace sluice::notices
