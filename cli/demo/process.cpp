#include "cli/demo/process.h"

#include <csignal>
#include <filesystem>

#include <sys/wait.h>

#include "base/process.h"

namespace sluice::cli {

Process::Process(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe"));
  pid_ = process::spawn({std::move(arguments)}, {.dies_with_thread = true});
}

bool Process::running() {
  if (pid_ && ::waitpid(*pid_, nullptr, WNOHANG) != 0) pid_.reset();
  return pid_.has_value();
}

void Process::terminate() {
  if (pid_) ::kill(*pid_, SIGTERM);
}

void Process::kill() {
  if (pid_) process::kill_and_reap(*std::exchange(pid_, std::nullopt));
}

}  // namespace sluice::cli
