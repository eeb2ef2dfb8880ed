#pragma once

#include <initializer_list>

#include "sluice/types.h"

// Signals are only counted, and a command polls the counts between its steps.
namespace sluice::cli {

// The polling interval of a command that waits.
inline constexpr Duration kTick = std::chrono::milliseconds{50};

// From now on these signals are counted, and no longer end the process.
void catch_signals(std::initializer_list<int> signals);

[[nodiscard]] int times_caught(int signal);

// Whether SIGINT or SIGTERM has been caught.
[[nodiscard]] bool interrupted();

// Throws Errc::cancelled if `interrupted()`.
void stop_if_interrupted();

}  // namespace sluice::cli
