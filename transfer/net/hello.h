#pragma once

#include <cstdint>
#include <span>

#include "transfer/net/channel.h"

namespace sluice::transfer {

enum class Service : std::uint16_t { control, data };

// From this version on, a worker takes eager offers, answers FetchMany, and needs no Fetched for a
// small object.
inline constexpr std::uint16_t kVersionWithPages = 2;
// From this version on, a raw chunk under TLS has no checksum of its own.
inline constexpr std::uint16_t kVersionWithoutTlsChecksums = 3;

// The first message from each side. It is never encrypted.
struct Hello {
  std::uint16_t oldest_version = 1;
  std::uint16_t newest_version = kVersionWithoutTlsChecksums;
  Service service = Service::control;
  bool has_secret = false;
};

[[nodiscard]] Frame encode(const Hello& hello);

// Returns the newest version that both sides speak. Throws Errc::protocol, naming the cause, unless
// they can talk.
std::uint16_t check_hello(const Hello& ours, std::span<const std::uint64_t> theirs);

}  // namespace sluice::transfer
