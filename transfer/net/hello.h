#pragma once

#include <cstdint>
#include <span>

#include "transfer/net/channel.h"

namespace sluice::transfer {

enum class Service : std::uint16_t { control, data };

// The first message from each side. It is never encrypted.
struct Hello {
  std::uint16_t oldest_version = 1;
  std::uint16_t newest_version = 1;
  Service service = Service::control;
  bool has_secret = false;
};

[[nodiscard]] Frame encode(const Hello& hello);

// Throws Errc::protocol, naming the cause, unless the two sides can talk.
void check_hello(const Hello& ours, std::span<const std::uint64_t> theirs);

}  // namespace sluice::transfer
