#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/bucket.h"
#include "cli/settings/arguments.h"

// --park-dir and --park-size, which `worker` and `coordinator` share, and the bucket's flags.
namespace sluice::cli {

struct Parking {
  std::string folder;
  std::uint64_t size = 0;
};

[[nodiscard]] Options parking_options(const std::string& table);
[[nodiscard]] std::optional<Parking> read_parking(const Settings& settings);

[[nodiscard]] Option park_url_option();
[[nodiscard]] Option credentials_option();
[[nodiscard]] std::optional<BucketAddress> read_park_url(const Settings& settings);

}  // namespace sluice::cli
