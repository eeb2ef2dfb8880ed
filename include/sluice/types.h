#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace sluice {

using Duration = std::chrono::nanoseconds;

// Keys are opaque, non-empty and at most this long.
inline constexpr std::size_t kMaxKeyBytes = 4096;

// One immutable version of an object.
struct ObjectInfo {
  std::string key;
  // Issued by the host. A higher version of a key supersedes a lower one.
  std::uint64_t version = 0;
  std::uint64_t size = 0;
  // How long it takes to make the object again. Empty if it is irreplaceable.
  std::optional<Duration> recompute;
  // The number of machines that its writer wants it on: 1 or 2.
  std::uint32_t copies = 1;
  // Only in an ObjectStore: Sluice has put the object there, and may drop it again.
  bool is_received = false;

  bool operator==(const ObjectInfo&) const = default;
};

struct Endpoint {
  std::string host = "127.0.0.1";
  // When listening, 0 picks a free port.
  std::uint16_t port = 0;

  bool operator==(const Endpoint&) const = default;
};

inline constexpr std::uint16_t kDefaultCoordinatorPort = 7420;

// Every process of a fleet needs the same secret, or none.
struct Security {
  // If not empty, authenticates and encrypts every connection with TLS 1.3.
  std::string secret;
  // Allows listening beyond loopback without a secret.
  bool insecure = false;
};

}  // namespace sluice
