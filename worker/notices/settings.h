#pragma once

#include <span>

#include "base/settings.h"
#include "sluice/notice.h"

namespace sluice::notices {

[[nodiscard]] std::span<const Setting<NoticeOptions>> settings();

}  // namespace sluice::notices
