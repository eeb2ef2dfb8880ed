#pragma once

#include "base/logger.h"
#include "sluice/notice.h"
#include "worker/notices/platform.h"

// What a signal means on a platform.
namespace sluice::notices {

// The warning for a SIGTERM that has just come. It may ask the platform, for a bounded time.
[[nodiscard]] Warning sigterm_warning(const NoticeOptions& options, const Platform& platform);

// Takes over the signals that the options ask for. `platform` must outlive the sources.
[[nodiscard]] Sources catch_signals(const NoticeOptions& options, const Platform& platform,
                                    const Logger& log);

}  // namespace sluice::notices
