#pragma once

#include <functional>
#include <memory>

#include "worker/notices/source.h"

namespace sluice::notices {

// Takes `signal` as a notice, for as long as the source exists. `make_warning` is called when it
// comes.
[[nodiscard]] std::unique_ptr<Source> make_signal_source(int signal,
                                                         std::function<Warning()> make_warning);

}  // namespace sluice::notices
