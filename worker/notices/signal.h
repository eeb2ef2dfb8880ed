#pragma once

#include <memory>

#include "worker/notices/source.h"

namespace sluice::notices {

// Takes `signal` as a notice of `grace`, for as long as the source exists.
[[nodiscard]] std::unique_ptr<Source> make_signal_source(int signal, Duration grace);

}  // namespace sluice::notices
