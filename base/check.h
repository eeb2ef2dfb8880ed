#pragma once

namespace sluice {

[[noreturn]] void check_failed(const char* condition, const char* file, int line);

}  // namespace sluice

// Checks for our own bugs, never for bad input, and stays on in release builds. It throws
// std::logic_error, because an abort would also end the embedding scheduler and lose its data.
#define SLUICE_CHECK(condition) \
  ((condition) ? void() : ::sluice::check_failed(#condition, __FILE_NAME__, __LINE__))
