#pragma once

#include <cstddef>
#include <cstdint>

#include "transfer/rpc/messages.h"

namespace sluice::control {

// For the names of workers, machines, hosts and notice sources.
inline constexpr std::size_t kMaxNameBytes = 255;

// 1 PiB. Larger sizes are refused as input, so that sums of sizes cannot overflow.
inline constexpr std::uint64_t kLargestSize = std::uint64_t{1} << 50U;

// Throws Errc::invalid_argument, naming the value that is outside its limits.
void validate(const Message& message);
void validate(const ObjectInfo& object);

}  // namespace sluice::control
