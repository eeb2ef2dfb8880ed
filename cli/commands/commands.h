#pragma once

#include "cli/command.h"

namespace sluice::cli {

[[nodiscard]] Command coordinator_command();
[[nodiscard]] Command worker_command();
[[nodiscard]] Command put_command();
[[nodiscard]] Command get_command();
[[nodiscard]] Command ls_command();
[[nodiscard]] Command rm_command();
[[nodiscard]] Command drain_command();
[[nodiscard]] Command cancel_command();
[[nodiscard]] Command expect_command();
[[nodiscard]] Command scale_command();
[[nodiscard]] Command why_command();
[[nodiscard]] Command status_command();
[[nodiscard]] Command doctor_command();
[[nodiscard]] Command purge_command();
[[nodiscard]] Command prestop_command();
[[nodiscard]] Command simulate_command();
[[nodiscard]] Command demo_command();

}  // namespace sluice::cli
