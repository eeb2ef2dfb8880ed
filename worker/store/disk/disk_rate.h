#pragma once

#include <cstdint>
#include <string>

namespace sluice::parking {

// The bytes a second that reach the disk under `folder`, from a few synced writes that leave
// nothing behind. A probe shows only the network, which is often the faster of the two.
// Throws Error if nothing can be written.
[[nodiscard]] std::uint64_t measure_disk_rate(const std::string& folder);

}  // namespace sluice::parking
