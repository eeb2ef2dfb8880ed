#include <fmt/core.h>

#include "base/format.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/commands/drain.h"
#include "transfer/rpc/session.h"
#include "worker/notices/source.h"

namespace sluice::cli {
namespace {

Exit run_prestop(const Arguments& arguments) {
  const std::string name = arguments.require("name").text;
  const Duration grace = arguments.get("grace", parse_duration).value_or(notices::kDefaultGrace);
  Client client = connect(arguments);
  std::vector<DrainId> ids;
  try {
    control::Session session(read_client_security(arguments), {});
    session.connect(read_coordinator(arguments));
    // A pod can be given less than its grace period without being told.
    const control::Drain request{.workers = {name}, .within = grace, .firm = false};
    ids = session.call<control::Drains>(request).ids;
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
    // A platform's notice may have come first.
    fmt::print("worker {} is not in the fleet, so there is nothing to drain\n", printable(name));
    return Exit::done;
  }
  return follow_drains(client, ids);
}

}  // namespace

Command prestop_command() {
  return {
      .name = "prestop",
      .summary = "Drain this container's worker and wait for it, as a preStop hook",
      .options = client_options({
          {"name", "NAME", "The worker (required)", "worker"},
          {"grace", "DURATION", "The pod's termination grace period (default: 30s)", "worker"},
      }),
      .notes = R"(It reads the worker's own variables and config file, so it often needs no flag.
It ends when the drain does, or at the deadline with status 3 if data is left.

Examples:
  sluice prestop
  SLUICE_NAME=a SLUICE_GRACE=2m sluice prestop)",
      .run = run_prestop,
  };
}

}  // namespace sluice::cli
