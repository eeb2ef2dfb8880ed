#include <algorithm>

#include <sys/resource.h>

#include "cli/commands/commands.h"

namespace {

// Raises the limit on open files. With the usual 1,024, idle clients could take the descriptors
// that workers and drains need.
void allow_all_open_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 65'536));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int main(int argc, char** argv) {
  using namespace sluice::cli;
  allow_all_open_files();
  const std::vector<Command> commands{
      coordinator_command(), worker_command(), put_command(),     get_command(),
      ls_command(),          rm_command(),     drain_command(),   cancel_command(),
      expect_command(),      scale_command(),  why_command(),     status_command(),
      doctor_command(),      purge_command(),  prestop_command(), simulate_command(),
      demo_command(),
  };
  return static_cast<int>(run_command_line(commands, argc, argv));
}
