#pragma once

#include <deque>
#include <memory>

#include "python/binding/buffer.h"
#include "python/binding/mailbox.h"
#include "transfer/data/objects.h"

namespace sluice::python {

inline constexpr const char* kParcelKey = "parcel";

// Any thread may drop the last reference, but releasing the views needs the GIL, so they are passed
// through the mailbox.
[[nodiscard]] inline std::shared_ptr<void> share(std::unique_ptr<std::deque<Buffer>> views,
                                                 Mailbox& mailbox) {
  return {
      views.release(), [&mailbox](std::deque<Buffer>* unused) {
        mailbox.post([kept = std::shared_ptr<std::deque<Buffer>>(unused)] { return nb::none(); });
      }};
}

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
  payload.owner = share(std::move(views), mailbox);
  return payload;
}

}  // namespace sluice::python
