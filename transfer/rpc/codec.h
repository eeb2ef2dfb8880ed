#pragma once

#include <cstdint>
#include <span>

#include "transfer/net/channel.h"
#include "transfer/rpc/messages.h"

namespace sluice::control {

[[nodiscard]] transfer::Frame encode(const Message& message, RequestId request = 0);

// Throws Errc::protocol if the frame is malformed, and Errc::invalid_argument if a value in it is
// outside the limits.
[[nodiscard]] Envelope decode(std::span<const std::uint64_t> frame);

}  // namespace sluice::control
