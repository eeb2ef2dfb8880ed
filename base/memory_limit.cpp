#include "base/memory_limit.h"

#include <fstream>
#include <iterator>
#include <sstream>
#include <string_view>
#include <vector>

namespace sluice {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// The words of each line.
std::vector<Words> read_table(const fs::path& file) {
  std::vector<Words> rows;
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    std::istringstream words(line);
    rows.emplace_back(std::istream_iterator<std::string>(words),
                      std::istream_iterator<std::string>());
  }
  return rows;
}

// The number that the file begins with, or that follows `label` at the start of a line.
std::optional<std::uint64_t> read_number(const fs::path& file, std::string_view label = {}) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (!line.starts_with(label)) continue;
    std::uint64_t number = 0;
    if (std::istringstream(line.substr(label.size())) >> number) return number;
  }
  return {};
}

bool lists_memory(const std::string& controllers) {
  return ("," + controllers + ",").find(",memory,") != std::string::npos;
}

struct Cgroup {
  bool is_v2 = false;
  fs::path path;
};

// A line of /proc/self/cgroup is "ID:CONTROLLERS:PATH". Version 2 lists no controllers.
std::vector<Cgroup> own_cgroups(const fs::path& root) {
  std::vector<Cgroup> cgroups;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    if (controllers.empty() || lists_memory(controllers)) {
      cgroups.push_back({controllers.empty(), path});
    }
  }
  return cgroups;
}

// The folders of the cgroup and of the ancestors that are mounted, the cgroup's own last. A line of
// mountinfo is "ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS". In a container, ROOT
// may be the container's own cgroup.
std::vector<fs::path> folders_of(const Cgroup& cgroup, const fs::path& root) {
  constexpr std::size_t kLeastWords = 10;
  for (const Words& mount : read_table(root / "proc/self/mountinfo")) {
    if (mount.size() < kLeastWords) continue;
    const std::string& type = mount[mount.size() - 3];
    if (cgroup.is_v2 ? type != "cgroup2" : type != "cgroup" || !lists_memory(mount.back()))
      continue;
    const fs::path below = cgroup.path.lexically_relative(mount[3]);
    if (below.empty() || *below.begin() == "..") continue;

    std::vector<fs::path> folders{mount[4]};
    for (const fs::path& part : below) {
      if (part != ".") folders.push_back(folders.back() / part);
    }
    return folders;
  }
  return {};
}

}  // namespace

std::optional<MemoryLimit> find_memory_limit(const fs::path& root) {
  std::optional<MemoryLimit> least;
  const auto consider = [&](std::optional<std::uint64_t> bytes, const std::string& name) {
    if (bytes && (!least || *bytes < least->bytes)) least = {*bytes, name};
  };
  const auto consider_file = [&](const fs::path& file, std::string_view label = {}) {
    consider(read_number(root / file.relative_path(), label),
             "the cgroup limit in " + file.string());
  };

  if (const auto kibibytes = read_number(root / "proc/meminfo", "MemTotal:")) {
    consider(*kibibytes << 10U, "the machine's memory");
  }
  for (const Cgroup& cgroup : own_cgroups(root)) {
    const std::vector<fs::path> folders = folders_of(cgroup, root);
    for (const fs::path& folder : folders) {
      consider_file(folder / (cgroup.is_v2 ? "memory.max" : "memory.limit_in_bytes"));
    }
    // Version 1 also tells the limit of the ancestors that a container cannot see.
    if (!cgroup.is_v2 && !folders.empty()) {
      consider_file(folders.back() / "memory.stat", "hierarchical_memory_limit ");
    }
  }
  return least;
}

}  // namespace sluice
