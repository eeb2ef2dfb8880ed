#pragma once

#include <functional>
#include <string>

namespace sluice::notices {

// The local files and variables from which the platform is detected. Detection never uses the
// network.
struct SystemInfo {
  // A prefix for the paths of system files, so that tests can supply their own.
  std::string root;
  // The value of an environment variable, or empty.
  std::function<std::string(const char* name)> variable;

  // A field of the firmware's DMI tables, in lower case. Empty if it cannot be read.
  [[nodiscard]] std::string firmware(const char* field) const;

  // Whether the variable says "true". A null name never does.
  [[nodiscard]] bool is_on(const char* name) const;
};

[[nodiscard]] SystemInfo local_system_info();

}  // namespace sluice::notices
