#include "worker/notices/system_info.h"

#include <cstdlib>
#include <fstream>

#include "base/text.h"

namespace sluice::notices {

std::string SystemInfo::firmware(const char* field) const {
  std::ifstream file(root + "/sys/class/dmi/id/" + field);
  std::string line;
  std::getline(file, line);
  return to_lower(trim(line));
}

bool SystemInfo::is_on(const char* name) const {
  return name != nullptr && to_lower(trim(variable(name))) == "true";
}

SystemInfo local_system_info() {
  return {.variable = [](const char* name) -> std::string {
    const char* const value = std::getenv(name);
    return value != nullptr ? value : "";
  }};
}

}  // namespace sluice::notices
