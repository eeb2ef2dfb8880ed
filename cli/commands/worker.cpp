#include "sluice/worker.h"

#include <csignal>

#include <fmt/core.h>

#include "base/format.h"
#include "base/logger.h"
#include "base/out_of_memory.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/commands/parking.h"
#include "cli/interrupts.h"
#include "cli/log.h"
#include "cli/settings/notices.h"
#include "cli/terminal.h"
#include "worker/store/memory/jemalloc/heap.h"

namespace sluice::cli {
namespace {

std::optional<NoticeOptions> read_spot_aware(const Arguments& arguments) {
  NoticeOptions options = read_notices(arguments);
  if (arguments.enabled("spot_aware")) return options;
  // One config file may serve spot and other workers alike, but a flag that has no effect is
  // probably a mistake.
  for (const Option& option : notice_options()) {
    if (arguments.has_flag(option.key)) arguments.require(option.key).fail("it needs --spot-aware");
  }
  return std::nullopt;
}

// The codes of jemalloc's errors, such as "Bad address", do not say what it lacks.
std::shared_ptr<Allocator> set_up_heap() try {
  worker::purge_heap_promptly();
  return make_jemalloc_allocator();
} catch (const Error& error) {
  throw Error(error.code(),
              fmt::format("cannot set up the worker's heap, which needs memory and a thread: {}",
                          error.what()));
}

WorkerOptions read_options(const Arguments& arguments) {
  const auto parse_address = [](std::string_view text) { return parse_endpoint(text, 0); };
  const auto parking = read_parking(arguments);
  return {
      .name = arguments.require("name").text,
      .memory = parking ? parking->size : arguments.require("memory").as(parse_size),
      .coordinator = read_coordinator(arguments),
      .listen = read_listen(arguments, 0),
      .advertise = arguments.get("advertise", parse_address),
      .security = read_listener_security(arguments),
      .machine_id = arguments.text("machine_id"),
      .spot_aware = read_spot_aware(arguments),
      .allocator = set_up_heap(),
      .log = Log(arguments).sink(),
      .park_dir = parking ? parking->folder : "",
      .zone = arguments.text("zone"),
      .credentials_command = arguments.text("credentials_command"),
  };
}

Exit run_worker(const Arguments& arguments) {
  const WorkerOptions options = read_options(arguments);
  const Logger log(options.log);
  // SIGPIPE is caught so that the worker, and its data, survive when the reader of its log exits.
  catch_signals({SIGINT, SIGPIPE});
  if (!options.spot_aware) catch_signals({SIGTERM});

  Worker worker = while_doing("starting worker " + options.name, [&] { return Worker(options); });
  announce(fmt::format("worker {} joined", printable(options.name)), options.log);
  for (bool draining = false;;) {
    if (const auto exit = worker.wait_for(kTick)) {
      if (*exit == WorkerExit::released) return Exit::done;
      throw Error(Errc::unreachable, "this worker is no longer part of the fleet");
    }
    // A parking worker need not drain: its objects are on disk, and are found at the next start.
    if (interrupted() && !options.park_dir.empty()) return Exit::done;
    if (times_caught(SIGINT) > 1) throw Error(Errc::cancelled, "quit before the drain had ended");
    if (interrupted() && !draining) {
      log(LogLevel::info, "asked to stop: draining first (a second Ctrl-C quits at once)");
      worker.drain();
      draining = true;
    }
  }
}

}  // namespace

Command worker_command() {
  const Options identity{
      {"name", "NAME", "A name that no other live worker has (required)", "worker"},
      {"memory", "SIZE",
       "The most that its objects may take, as in 4GiB (required, unless it parks)", "worker"},
      {"advertise", "HOST:PORT", "Where peers reach it, if not where it listens", "worker"},
      {"zone", "NAME", "Spare copies prefer another zone (default: the platform's)", "worker"},
  };
  const Options notices = concat(
      {{{"spot_aware", "", "Watch for termination notices, and take SIGTERM as one", "worker"}},
       notice_options()});
  return {
      .name = "worker",
      .summary = "Run a worker, which holds objects and hands them on before it leaves",
      .options = client_options(concat({identity,
                                        listener_options("worker", "127.0.0.1:0"),
                                        parking_options("worker"),
                                        {credentials_option()},
                                        notices})),
      .notes = R"(It logs its address as it joins, and exits 0 once it is drained.
SIGINT drains at once, and so does SIGTERM without --spot-aware. A second SIGINT quits.

Examples:
  sluice worker --name a --memory 4GiB
  sluice worker --name b --memory 48GiB --spot-aware --listen 0.0.0.0:0 \
    --coordinator 10.0.0.5:7420 --secret-file fleet.secret)",
      .run = run_worker,
  };
}

}  // namespace sluice::cli
