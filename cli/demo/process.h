#pragma once

#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

namespace sluice::cli {

// Another run of this program. It dies with this object, or with the thread that made it, even if
// that is killed. It does not see the terminal's Ctrl-C.
class Process {
 public:
  explicit Process(std::vector<std::string> arguments);
  ~Process() { kill(); }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  [[nodiscard]] bool running();

  // Sends SIGTERM.
  void terminate();

  // Sends SIGKILL, and waits for the end.
  void kill();

 private:
  std::optional<pid_t> pid_;  // until it is reaped
};

}  // namespace sluice::cli
