#include <algorithm>
#include <csignal>

#include <fmt/core.h>

#include "base/format.h"
#include "cli/commands/commands.h"
#include "cli/demo/wave.h"
#include "cli/interrupts.h"
#include "cli/render.h"

namespace sluice::cli {
namespace {

WaveOutcome show_wave(const WavePlan& plan, Hold hold, const std::string& title) {
  print_lines(stdout, {"", title});
  const bool live = is_terminal(stdout);
  LiveLines display(stdout);
  TimelineEvents events;
  return run_wave(plan, hold, [&](const Timeline& timeline) {
    if (live) {
      display.draw(render_timeline(timeline, terminal_width(stdout), wants_colour(stdout)));
    } else {
      print_lines(stdout, events.take_new(timeline));
    }
  });
}

Lines compare(const WavePlan& plan, const WaveOutcome& held, const WaveOutcome& at_once) {
  std::vector<Lines> rows{{""},
                          {"objects read back intact"},
                          {"data lost"},
                          {"saved by drains"},
                          {"  straight to new workers"},
                          {"copied early"},
                          {"leavers served on, mean"},
                          {"still running when killed"}};
  const auto add = [&](const char* heading, const WaveOutcome& wave) {
    const auto saved = static_cast<double>(wave.saved_bytes);
    const Lines cells{
        heading,
        fmt::format("{} of {}", wave.intact_objects, plan.objects()),
        format_size((plan.objects() - wave.intact_objects) * plan.object_bytes),
        format_size(wave.saved_bytes),
        fmt::format("{:.0f}%", 100 * static_cast<double>(wave.saved_on_new) / std::max(saved, 1.0)),
        format_size(wave.copied_early_bytes),
        format_seconds(wave.mean_hold_seconds),
        fmt::format("{} of {}", wave.killed, plan.leavers),
    };
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(cells.at(i));
  };
  add("Sluice", held);
  add("drain at once", at_once);
  return render_columns(rows);
}

Exit run_demo(const Arguments& /*arguments*/) {
  catch_signals({SIGINT, SIGTERM});
  const WavePlan plan;
  fmt::print(
      "{} worker processes hold {} each, in {} of room. A mock of AWS's metadata\n"
      "service gives {} of them {} s of notice, {} s apart, and each is killed at its deadline.\n"
      "Then one more gets SIGTERM with a grace of {} s, but is killed after only {} s.\n"
      "Each notice launches a replacement, which takes {} s to boot.\n",
      plan.workers, format_size(plan.bytes_per_worker()), format_size(plan.memory),
      plan.leavers - 1, plan.grace, plan.spacing, plan.sigterm_grace, plan.killed_after, plan.boot);
  const WaveOutcome held =
      show_wave(plan, Hold::replacement,
                "1. Sluice: wait for new workers, but copy early if the deadline is only assumed");
  const WaveOutcome at_once =
      show_wave(plan, Hold::none,
                "2. Drain at once (hold = \"none\"): send to whoever has room, until the kill");
  fmt::print("\n");
  print_lines(stdout, compare(plan, held, at_once));
  return held.intact_objects == plan.objects() ? Exit::done : Exit::data_lost;
}

}  // namespace

Command demo_command() {
  return {
      .name = "demo",
      .summary = "Watch a small fleet survive a wave of spot notices, on this machine",
      .notes =
          R"(It runs the wave twice: with Sluice's defaults, and draining at once. It reads every object
back, and prints what it measured. It takes about 40 s and 1 GB of memory, and uses only loopback.

Example:
  sluice demo)",
      .run = run_demo,
  };
}

}  // namespace sluice::cli
