#include "sluice/coordinator.h"

#include <csignal>
#include <thread>

#include "base/format.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/commands/fleet.h"
#include "cli/commands/parking.h"
#include "cli/interrupts.h"
#include "cli/log.h"
#include "cli/settings/fleet.h"
#include "cli/settings/policy.h"
#include "cli/terminal.h"
#include "coordinator/monitor/monitor.h"
#include "sluice/worker.h"

namespace sluice::cli {
namespace {

// The coordinator's own parking worker, which is a worker like any other.
WorkerOptions parking_worker(const Arguments& arguments, const Parking& parking,
                             Endpoint coordinator, const Log& log) {
  const Endpoint listen{coordinator.host, 0};
  if (coordinator.host == "0.0.0.0") coordinator.host = "127.0.0.1";
  if (coordinator.host == "::") coordinator.host = "::1";
  return {.name = "parking",
          .memory = parking.size,
          .coordinator = std::move(coordinator),
          .listen = listen,
          .security = read_listener_security(arguments),
          .machine_id = arguments.text("machine_id"),
          .log = log.sink(),
          .park_dir = parking.folder};
}

Endpoint parse_http(std::string_view text) { return parse_endpoint(text, monitor::kDefaultPort); }

Exit run_coordinator(const Arguments& arguments) {
  // SIGPIPE is caught so that the coordinator survives when the reader of its log exits.
  catch_signals({SIGINT, SIGTERM, SIGPIPE});
  const auto parking = read_parking(arguments);
  const Log log(arguments);
  const Coordinator coordinator({
      .listen = read_listen(arguments, kDefaultCoordinatorPort),
      .security = read_listener_security(arguments),
      .policy = read_policy(arguments),
      .machine_id = arguments.text("machine_id"),
      .state_dir = arguments.find("state_dir").value_or(Value{}).path(),
      .fleet = read_fleet(arguments.config()),
      .provider = provider_for(arguments),
      .log = log.sink(),
      .on_decision = log.decisions(arguments.find("event_log").value_or(Value{}).path()),
      .http = arguments.get("http", parse_http),
  });
  std::optional<Worker> worker;
  if (parking) worker.emplace(parking_worker(arguments, *parking, coordinator.endpoint(), log));
  print_lines(stdout, {"coordinator listening on " + format_endpoint(coordinator.endpoint())});
  if (const auto page = coordinator.http_endpoint()) {
    print_lines(stdout, {"page at " + monitor::url_of(*page)});
  }
  while (!interrupted()) std::this_thread::sleep_for(kTick);
  return Exit::done;
}

}  // namespace

Command coordinator_command() {
  const Options listener =
      listener_options("coordinator", format_endpoint({.port = kDefaultCoordinatorPort}));
  const Option state_dir{"state_dir", "DIR",
                         "Keep a journal here, and go on from it after a restart", "coordinator"};
  const Option http{"http", "HOST:PORT",
                    "Serve the live page, /metrics, /healthz and /api/status here", "coordinator"};
  const Option event_log{"event_log", "FILE",
                         "Add each decision and its reason to this file, as a line of JSON",
                         "coordinator"};
  return {
      .name = "coordinator",
      .summary = "Run the coordinator, which knows the fleet and plans every drain",
      .options = concat({listener,
                         {state_dir, http, event_log, secret_option()},
                         parking_options("coordinator"),
                         policy_options()}),
      .file_keys = fleet_keys(),
      .notes = R"(It prints its address, and runs until SIGINT or SIGTERM.
With a [provider] in its config file, it also launches and ends machines.

Examples:
  sluice coordinator --http 7480
  sluice coordinator --listen 0.0.0.0:7420 --secret-file fleet.secret --hold latest)",
      .run = run_coordinator,
  };
}

}  // namespace sluice::cli
