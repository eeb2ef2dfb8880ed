#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include <capnp/message.h>
#include <capnp/serialize.h>

#include "transfer/net/channel.h"

// Cap'n Proto messages as frames.
namespace sluice::transfer {

[[nodiscard]] Frame to_frame(capnp::MessageBuilder& message);

namespace detail {
[[nodiscard]] capnp::ReaderOptions limits_for(std::span<const std::uint64_t> frame);
[[noreturn]] void throw_malformed(const kj::Exception& cause);
}  // namespace detail

// Returns `read(root)`. Cap'n Proto checks a message only as it is read, so all reading belongs in
// `read`, and no reader may outlive it. Throws Errc::protocol if the frame is malformed.
template <typename Root, typename Read>
auto read_frame(std::span<const std::uint64_t> frame, Read&& read) {
  try {
    capnp::FlatArrayMessageReader message(
        kj::arrayPtr(reinterpret_cast<const capnp::word*>(frame.data()), frame.size()),
        detail::limits_for(frame));
    return std::forward<Read>(read)(message.getRoot<Root>());
  } catch (const kj::Exception& cause) {
    detail::throw_malformed(cause);
  }
}

}  // namespace sluice::transfer
