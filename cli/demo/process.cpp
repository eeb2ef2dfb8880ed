#include "cli/demo/process.h"

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace sluice::cli {

Process::Process(std::vector<std::string> arguments) {
  // Other threads may hold locks at the fork, so all allocation comes before it.
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<char*> argv{program.data()};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("SLUICE_")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);

  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a worker");
  if (child == 0) {
    ::setsid();
    ::dup2(::open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    // A copy of one of the parent's sockets would keep its connection open.
    ::closefrom(STDERR_FILENO + 1);
    if (::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent) {
      ::execve("/proc/self/exe", argv.data(), variables.data());
    }
    ::_exit(127);
  }
  pid_ = child;
}

bool Process::running() {
  if (pid_ && ::waitpid(*pid_, nullptr, WNOHANG) != 0) pid_.reset();
  return pid_.has_value();
}

void Process::kill() {
  if (!pid_) return;
  ::kill(*pid_, SIGKILL);
  ::waitpid(*pid_, nullptr, 0);
  pid_.reset();
}

}  // namespace sluice::cli
