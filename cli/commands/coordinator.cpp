#include "sluice/coordinator.h"

#include <csignal>
#include <thread>

#include "base/format.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/commands/fleet.h"
#include "cli/commands/parking.h"
#include "cli/interrupts.h"
#include "cli/log.h"
#include "cli/settings/fleet.h"
#include "cli/settings/policy.h"
#include "cli/terminal.h"
#include "sluice/worker.h"

namespace sluice::cli {
namespace {

// The coordinator's own parking worker, which is a worker like any other.
WorkerOptions parking_worker(const Arguments& arguments, const Parking& parking,
                             Endpoint coordinator) {
  const Endpoint listen{coordinator.host, 0};
  if (coordinator.host == "0.0.0.0") coordinator.host = "127.0.0.1";
  if (coordinator.host == "::") coordinator.host = "::1";
  return {.name = "parking",
          .memory = parking.size,
          .coordinator = std::move(coordinator),
          .listen = listen,
          .security = read_listener_security(arguments),
          .machine_id = arguments.text("machine_id"),
          .log = make_log(arguments),
          .park_dir = parking.folder};
}

Exit run(const Arguments& arguments) {
  // With SIGPIPE caught, a log reader that goes away does not take the fleet along.
  catch_signals({SIGINT, SIGTERM, SIGPIPE});
  const auto parking = read_parking(arguments);
  const Coordinator coordinator({
      .listen = read_listen(arguments, kDefaultCoordinatorPort),
      .security = read_listener_security(arguments),
      .policy = read_policy(arguments),
      .machine_id = arguments.text("machine_id"),
      .state_dir = arguments.find("state_dir").value_or(Value{}).path(),
      .fleet = read_fleet(arguments.config()),
      .provider = provider_for(arguments),
      .log = make_log(arguments),
  });
  std::optional<Worker> worker;
  if (parking) worker.emplace(parking_worker(arguments, *parking, coordinator.endpoint()));
  print_lines(stdout, {"coordinator listening on " + format_endpoint(coordinator.endpoint())});
  while (!interrupted()) std::this_thread::sleep_for(kTick);
  return Exit::done;
}

}  // namespace

Command coordinator_command() {
  const Options listener =
      listener_options("coordinator", format_endpoint({.port = kDefaultCoordinatorPort}));
  const Option state_dir{"state_dir", "DIR",
                         "Keep a journal here, and go on from it after a restart", "coordinator"};
  return {
      .name = "coordinator",
      .summary = "Run the coordinator, which knows the fleet and plans every drain",
      .options = concat({listener,
                         {state_dir, secret_option()},
                         parking_options("coordinator"),
                         policy_options()}),
      .file_keys = fleet_keys(),
      .notes = R"(It prints its address, and runs until SIGINT or SIGTERM.
With a [provider] in its config file, it also launches and ends machines.

Examples:
  sluice coordinator
  sluice coordinator --listen 0.0.0.0:7420 --secret-file fleet.secret --hold latest)",
      .run = run,
  };
}

}  // namespace sluice::cli
