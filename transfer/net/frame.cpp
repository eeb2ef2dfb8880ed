#include "transfer/net/frame.h"

#include <string>

#include "base/format.h"

namespace sluice::transfer {

Frame to_frame(capnp::MessageBuilder& message) {
  Frame frame(capnp::computeSerializedSizeInWords(message));
  kj::ArrayOutputStream out(kj::arrayPtr(frame.data(), frame.size()).asBytes());
  capnp::writeMessage(out, message);
  return frame;
}

capnp::ReaderOptions detail::limits_for(std::span<const std::uint64_t> frame) {
  // Enough to read every field a few times, but not for pointers that alias to make a small frame
  // look huge.
  return {.traversalLimitInWords = (8 * frame.size()) + 64, .nestingLimit = 16};
}

void detail::throw_malformed(const kj::Exception& cause) {
  throw Error(Errc::protocol, "malformed frame: " + printable(cause.getDescription().cStr()));
}

}  // namespace sluice::transfer
