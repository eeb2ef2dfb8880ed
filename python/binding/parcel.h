#pragma once

#include <deque>
#include <memory>

#include "python/binding/buffer.h"
#include "python/binding/mailbox.h"
#include "transfer/data/objects.h"

namespace sluice::python {

inline constexpr const char* kParcelKey = "parcel";

// A parcel is a list of Python buffers that travels as one object. They are read in place.
[[nodiscard]] inline transfer::Payload make_parcel(nb::handle buffers, std::uint64_t version,
                                                   Mailbox& mailbox) {
  auto views = std::make_unique<std::deque<Buffer>>();
  transfer::Payload payload{.info = {.key = kParcelKey, .version = version}};
  for (const nb::handle buffer : buffers) {
    const auto bytes = views->emplace_back(buffer).bytes();
    payload.info.size += bytes.size();
    if (!bytes.empty()) payload.parts.push_back(bytes);
  }
  payload.owner = mailbox.share(std::move(views));
  return payload;
}

}  // namespace sluice::python
