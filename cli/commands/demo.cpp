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
                          {"data moved"},
                          {"  of the leavers' data"},
                          {"  straight to new workers"},
                          {"leavers served on, mean"},
                          {"killed at the deadline"}};
  const auto leaving = static_cast<double>(plan.leavers * plan.bytes_per_worker());
  const auto add = [&](const char* heading, const WaveOutcome& wave) {
    const auto moved = static_cast<double>(wave.moved_bytes);
    const Lines cells{
        heading,
        fmt::format("{} of {}", wave.intact_objects, plan.objects()),
        format_size((plan.objects() - wave.intact_objects) * plan.object_bytes),
        format_size(wave.moved_bytes),
        fmt::format("{:.2f}x", moved / leaving),
        fmt::format("{:.0f}%", 100 * static_cast<double>(wave.moved_to_new) / std::max(moved, 1.0)),
        format_seconds(wave.mean_hold_seconds),
        fmt::format("{} of {}", wave.killed, plan.leavers),
    };
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(cells.at(i));
  };
  add("hold = \"replacement\"", held);
  add("hold = \"none\"", at_once);
  return render_columns(rows);
}

Exit run_demo(const Arguments& /*arguments*/) {
  catch_signals({SIGINT, SIGTERM});
  const WavePlan plan;
  fmt::print(
      "{} worker processes hold {} each, in {} of room. A mock of AWS's metadata\n"
      "service gives {} of them {} s of notice, {} s apart. Each is killed at its deadline,\n"
      "and the replacement that its notice launches takes {} s to boot.\n",
      plan.workers, format_size(plan.bytes_per_worker()), format_size(plan.memory), plan.leavers,
      plan.grace, plan.spacing, plan.boot);
  const WaveOutcome held =
      show_wave(plan, Hold::replacement, "1. hold = \"replacement\": wait for the new workers");
  const WaveOutcome at_once = show_wave(plan, Hold::none, "2. hold = \"none\": send at the notice");
  fmt::print("\n");
  print_lines(stdout, compare(plan, held, at_once));
  return held.intact_objects == plan.objects() ? Exit::done : Exit::data_lost;
}

}  // namespace

Command demo_command() {
  return {
      .name = "demo",
      .summary = "Watch a small fleet survive a wave of spot notices, on this machine",
      .notes = R"(It runs the wave twice, with and without the hold, reads every object back, and
prints what it measured. It takes about 40 s and under 1 GB of memory, and uses only loopback.

Example:
  sluice demo)",
      .run = run_demo,
  };
}

}  // namespace sluice::cli
