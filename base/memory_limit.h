#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace sluice {

struct MemoryLimit {
  std::uint64_t bytes = 0;
  // Such as "the machine's memory".
  std::string name;

  bool operator==(const MemoryLimit&) const = default;
};

// The least of the machine's memory and the limits of this process's cgroup and its ancestors, in
// either version. A file that cannot be read sets no limit. /proc and /sys are taken from `root`.
[[nodiscard]] std::optional<MemoryLimit> find_memory_limit(const std::filesystem::path& root = "/");

}  // namespace sluice
