#pragma once

#include "cli/settings/settings.h"
#include "sluice/log.h"

namespace sluice::cli {

// Writes stamped lines to standard error, from the level that "log_level" names.
[[nodiscard]] LogSink make_log(const Settings& settings);

}  // namespace sluice::cli
