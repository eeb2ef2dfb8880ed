#include "cli/commands/commands.h"

int main(int argc, char** argv) {
  using namespace sluice::cli;
  const std::vector<Command> commands{
      coordinator_command(), worker_command(),  put_command(),      get_command(),
      ls_command(),          rm_command(),      drain_command(),    cancel_command(),
      expect_command(),      scale_command(),   why_command(),      status_command(),
      doctor_command(),      prestop_command(), simulate_command(), demo_command(),
  };
  return static_cast<int>(run_command_line(commands, argc, argv));
}
