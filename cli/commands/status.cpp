#include <csignal>
#include <thread>

#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/interrupts.h"
#include "cli/render.h"

namespace sluice::cli {
namespace {

Exit run_status(const Arguments& arguments) {
  const bool json = arguments.enabled("json");
  const bool watch = arguments.enabled("watch");
  Client client = connect(arguments);
  const auto snapshot = [&] {
    const Status status = client.status();
    return json ? Lines{to_json(status)} : render_status(status, unix_now());
  };
  if (!watch) {
    print_lines(stdout, snapshot());
    return Exit::done;
  }

  catch_signals({SIGINT, SIGTERM});
  const bool live = !json && is_terminal(stdout);
  const Duration every = std::chrono::milliseconds{live ? 250 : 1000};
  LiveLines display(stdout);
  for (Duration waited{}; !interrupted(); waited += kTick) {
    if (waited % every == Duration::zero()) {
      Lines lines = snapshot();
      if (!live && !json) lines.emplace_back();
      live ? display.draw(lines) : print_lines(stdout, lines);
    }
    std::this_thread::sleep_for(kTick);
  }
  return Exit::done;
}

}  // namespace

Command status_command() {
  return {
      .name = "status",
      .summary = "Show the workers and the drains",
      .options = client_options({
          {"json", "", "Print one JSON object, on one line"},
          {"watch", "", "Keep showing it until Ctrl-C"},
      }),
      .notes = "Examples:\n  sluice status --watch\n  sluice status --json | jq '.drains[-1]'",
      .run = run_status,
  };
}

}  // namespace sluice::cli
