#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/settings/arguments.h"

// --park-dir and --park-size, which `worker` and `coordinator` share.
namespace sluice::cli {

struct Parking {
  std::string folder;
  std::uint64_t size = 0;
};

[[nodiscard]] Options parking_options(const std::string& table);
[[nodiscard]] std::optional<Parking> read_parking(const Settings& settings);

}  // namespace sluice::cli
