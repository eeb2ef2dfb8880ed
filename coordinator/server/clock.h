#pragma once

#include <chrono>

#include "base/vocabulary.h"

namespace sluice::server {

inline TimePoint now() { return std::chrono::steady_clock::now(); }

}  // namespace sluice::server
