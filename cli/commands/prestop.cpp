#include <algorithm>
#include <iterator>

#include <fmt/core.h>

#include "base/format.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/commands/drain.h"
#include "transfer/rpc/session.h"
#include "worker/notices/settings.h"
#include "worker/notices/signals.h"

namespace sluice::cli {
namespace {

// The worker's settings that decide the length of SIGTERM.
std::vector<Setting<NoticeOptions>> sigterm_settings() {
  std::vector<Setting<NoticeOptions>> chosen;
  std::ranges::copy_if(notices::settings(), std::back_inserter(chosen), [](const auto& setting) {
    return setting.name == "notice_source" || setting.name.ends_with("grace");
  });
  return chosen;
}

// The hook runs in place of SIGTERM, and has the same time.
Duration time_left(const Arguments& arguments) {
  const auto options = arguments.read<NoticeOptions>(sigterm_settings());
  const notices::Platform platform =
      notices::find_platform(options, notices::local_system_info(), {});
  const auto deadline = notices::sigterm_warning(options, platform).deadline.value_or(TimePoint{});
  return std::max(deadline - TimePoint::clock::now(), Duration::zero());
}

Exit run_prestop(const Arguments& arguments) {
  const std::string name = arguments.require("name").text;
  const Duration grace = time_left(arguments);
  Client client = connect(arguments);
  std::vector<DrainId> ids;
  try {
    control::Session session(read_coordinator(arguments), read_client_security(arguments));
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
      .options = client_options(concat({{{"name", "NAME", "The worker (required)", "worker"}},
                                        as_options<NoticeOptions>(sigterm_settings(), "worker")})),
      .notes = R"(It reads the worker's own variables and config file, so it often needs no flag.
It ends when the drain does, or at the deadline with status 3 if data is left.

Examples:
  sluice prestop
  SLUICE_NAME=a SLUICE_SIGTERM_GRACE=2m sluice prestop)",
      .run = run_prestop,
  };
}

}  // namespace sluice::cli
