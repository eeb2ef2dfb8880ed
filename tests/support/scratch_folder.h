#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/check.h"

namespace sluice {

// An empty folder, which is removed with all that a test put in it.
class ScratchFolder {
 public:
  ScratchFolder() { SLUICE_CHECK(::mkdtemp(path_.data()) != nullptr); }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  void write(const std::string& name, const std::string& contents) const {
    const std::filesystem::path file = *this / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << contents;
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "sluice-XXXXXX";
};

}  // namespace sluice
