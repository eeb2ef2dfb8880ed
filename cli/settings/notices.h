#pragma once

#include "cli/settings/arguments.h"
#include "sluice/notice.h"

namespace sluice::cli {

// The settings of a spot-aware worker, under [worker] in the config file.
[[nodiscard]] Options notice_options();

[[nodiscard]] NoticeOptions read_notices(const Settings& settings);

}  // namespace sluice::cli
