#pragma once

// Cap'n Proto 0.9 counts on C++20 to reverse `StringPtr == const char*`, which Clang no longer
// does for a class that declares `!=` (P2468). The build puts this file before all others.
#if defined(__clang__) && __clang_major__ >= 16
#include <capnp/common.h>

#if CAPNP_VERSION < 10000
namespace kj {
inline bool operator==(const char* a, const StringPtr& b) { return b == StringPtr(a); }
inline bool operator!=(const char* a, const StringPtr& b) { return b != StringPtr(a); }
}  // namespace kj
#endif
#endif
