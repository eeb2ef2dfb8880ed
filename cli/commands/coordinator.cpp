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
#include "transfer/rpc/limits.h"
#include "worker/runtime.h"
#include "worker/store/bucket/catalog.h"

namespace sluice::cli {
namespace {

// The coordinator's own parking workers are workers like any other.
WorkerOptions own_worker(const Arguments& arguments, std::string name, std::uint64_t size,
                         Endpoint coordinator, const Log& log) {
  const Endpoint listen{coordinator.host, 0};
  if (coordinator.host == "0.0.0.0") coordinator.host = "127.0.0.1";
  if (coordinator.host == "::") coordinator.host = "::1";
  return {.name = std::move(name),
          .memory = size,
          .coordinator = std::move(coordinator),
          .listen = listen,
          .security = read_listener_security(arguments),
          .log = log.sink(),
          .credentials_command = arguments.text("credentials_command")};
}

std::shared_ptr<bucket::Catalog> open_bucket(const Arguments& arguments, const Log& log) {
  const std::optional<BucketAddress> address = read_park_url(arguments);
  if (!address) return nullptr;
  const Logger logger(log.sink());
  return std::make_shared<bucket::Catalog>(
      bucket::find_access(*address, arguments.text("credentials_command"), logger),
      bucket::kNativeFolder, logger);
}

Endpoint parse_http(std::string_view text) { return parse_endpoint(text, monitor::kDefaultPort); }

// An empty path, as from a shell variable that is not set, must not leave the page open.
std::string read_http_file(const Arguments& arguments, std::string_view key) {
  const auto file = arguments.find(key);
  if (!file) return {};
  if (file->text.empty()) file->fail("the path is empty");
  if (!arguments.find("http")) file->fail("it needs --http");
  return file->path();
}

Options http_options() {
  return {
      {"http", "HOST:PORT", "Serve the live page, /metrics, /healthz and /api/status here",
       "coordinator"},
      {"http_token_file", "FILE", "A read-only token, which opens those and nothing else",
       "coordinator"},
      {"http_cert_file", "FILE", "Serve them over HTTPS, with this PEM certificate chain",
       "coordinator"},
      {"http_key_file", "FILE", "That certificate's private key, not encrypted", "coordinator"},
  };
}

Exit run_coordinator(const Arguments& arguments) {
  // SIGPIPE is caught so that the coordinator survives when the reader of its log exits.
  catch_signals({SIGINT, SIGTERM, SIGPIPE});
  const auto parking = read_parking(arguments);
  const Log log(arguments);
  const CoordinatorOptions options{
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
      .http_token_file = read_http_file(arguments, "http_token_file"),
      .http_cert_file = read_http_file(arguments, "http_cert_file"),
      .http_key_file = read_http_file(arguments, "http_key_file"),
  };
  // The bucket is read before any client can ask, or its objects would seem not to exist.
  std::shared_ptr<bucket::Catalog> catalog = open_bucket(arguments, log);
  const Coordinator coordinator(options);
  std::optional<worker::Runtime> bucket;
  if (catalog) {
    const WorkerOptions own =
        own_worker(arguments, "bucket", control::kLargestSize, coordinator.endpoint(), log);
    bucket.emplace(own, catalog, worker::Runtime::Listener{}).join(own, {}, {}, {});
  }
  std::optional<Worker> disk;
  if (parking) {
    WorkerOptions own =
        own_worker(arguments, "parking", parking->size, coordinator.endpoint(), log);
    own.machine_id = options.machine_id;
    own.park_dir = parking->folder;
    disk.emplace(own);
  }
  announce("coordinator listening on " + format_endpoint(coordinator.endpoint()), options.log);
  if (const auto page = coordinator.http_endpoint()) {
    announce("page at " + monitor::url_of(*page, !options.http_cert_file.empty()), options.log);
  }
  while (!interrupted()) {
    std::this_thread::sleep_for(kTick);
    // The bucket has been drained, or another fleet has taken it over.
    if (bucket && bucket->wait_for({})) {
      bucket.reset();
      catalog.reset();
    }
  }
  return Exit::done;
}

}  // namespace

Command coordinator_command() {
  const Options listener =
      listener_options("coordinator", format_endpoint({.port = kDefaultCoordinatorPort}));
  const Option state_dir{"state_dir", "DIR",
                         "Keep a journal here, and go on from it after a restart", "coordinator"};
  const Option event_log{"event_log", "FILE",
                         "Add each decision and its reason to this file, as a line of JSON",
                         "coordinator"};
  return {
      .name = "coordinator",
      .summary = "Run the coordinator, which knows the fleet and plans every drain",
      .options = concat({listener,
                         {state_dir, event_log, secret_option()},
                         http_options(),
                         parking_options("coordinator"),
                         {park_url_option(), credentials_option()},
                         policy_options()}),
      .file_keys = fleet_keys(),
      .notes = R"(It prints its address, and runs until SIGINT or SIGTERM.
With a [provider] in its config file, it also launches and ends machines.

Examples:
  sluice coordinator --http 7480
  sluice coordinator --http 0.0.0.0:7480 --http-token-file page.token \
    --http-cert-file page.crt --http-key-file page.key
  sluice coordinator --listen 0.0.0.0:7420 --secret-file fleet.secret --hold latest)",
      .run = run_coordinator,
  };
}

}  // namespace sluice::cli
