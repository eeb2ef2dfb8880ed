#include <algorithm>
#include <csignal>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/interrupts.h"

namespace {

// Raises the limit on open files. With the usual 1,024, idle clients could take the descriptors
// that workers and drains need.
void allow_all_open_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 65'536));
  setrlimit(RLIMIT_NOFILE, &limit);
}

// The next socket or file would take the number of a closed standard stream, and get its output.
// The descriptor that takes its place is read-only, so that a write still fails.
void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

}  // namespace

int main(int argc, char** argv) {
  using namespace sluice::cli;
  reserve_standard_streams();
  allow_all_open_files();
  // At a limit on file size, a write then fails, and does not end the process. SIGPIPE still ends a
  // command silently, as `| head` expects.
  catch_signals({SIGXFSZ});
  const std::vector<Command> commands{
      coordinator_command(), worker_command(), put_command(),     get_command(),
      ls_command(),          rm_command(),     drain_command(),   cancel_command(),
      expect_command(),      scale_command(),  why_command(),     status_command(),
      doctor_command(),      purge_command(),  prestop_command(), simulate_command(),
      demo_command(),
  };
  return static_cast<int>(run_command_line(commands, argc, argv));
}
