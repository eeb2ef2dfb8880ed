#pragma once

namespace sluice {

[[noreturn]] void check_failed(const char* condition, const char* file, int line);

}  // namespace sluice

// For our own bugs, never for bad input. It stays on in release builds. It throws
// std::logic_error, because an abort would take the embedding scheduler and its data along.
#define SLUICE_CHECK(condition) \
  ((condition) ? void() : ::sluice::check_failed(#condition, __FILE_NAME__, __LINE__))
