#include "coordinator/sim/simulate.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include <fmt/core.h>

#include "base/format.h"
#include "base/out_of_memory.h"
#include "base/vocabulary.h"
#include "cli/commands/commands.h"
#include "cli/simulate/scenario_file.h"
#include "cli/simulate/summary.h"
#include "cli/simulate/svg_timeline.h"

namespace sluice::cli {
namespace {

void write_svg(const std::string& path, const std::string& svg) {
  std::ofstream file(path);
  file << svg;
  file.close();
  if (file) return;
  throw Error(Errc::io, fmt::format("cannot write {}: {}", printable(path),
                                    std::generic_category().message(errno)));
}

Exit simulate_scenario(const Arguments& arguments) {
  const sim::Scenario scenario = read_scenario(Table::load(arguments.operands().front()));
  Lines lines;
  const sim::Outcome outcome = sim::simulate(scenario, [&](const sim::TimelineEntry& entry) {
    if (entry.level == LogLevel::debug) return;
    lines.push_back(fmt::format("{:7.1f} s  {}", to_seconds(entry.at), entry.text));
  });
  if (arguments.has_flag("svg")) write_svg(arguments.text("svg"), draw_outcome(scenario, outcome));

  if (arguments.enabled("json")) {
    print_lines(stdout, {outcome_to_json(outcome)});
  } else {
    if (!lines.empty()) lines.emplace_back();
    print_lines(stdout, lines);
    print_lines(stdout, render_summary(outcome));
  }
  return outcome.totals.lost_bytes > 0 ? Exit::data_lost : Exit::done;
}

Exit run_simulate(const Arguments& arguments) {
  return while_doing("simulating " + arguments.operands().front(),
                     [&] { return simulate_scenario(arguments); });
}

}  // namespace

Command simulate_command() {
  return {
      .name = "simulate",
      .summary = "Ask whether a fleet would survive a wave of notices",
      .operands = {"SCENARIO", "A TOML file that describes the fleet and the wave", 1, 1},
      .options = {{"json", "", "Print the final status and the totals, as one JSON object"},
                  {"svg", "FILE", "Also draw the timeline"}},
      .notes =
          R"(It runs the real planner on a virtual clock and network, and exits 3 if data is lost.

Example:
  sluice simulate wave.toml --svg wave.svg

with this in wave.toml:
  [[worker]]
  name = "spot"
  count = 4
  memory = "64GB"
  bandwidth = "10Gbit/s"
  objects = [{ count = 200, size = "100MB" }]
  notice_at = "0s"
  grace = "120s"

  [[worker]]
  name = "new"
  count = 2
  memory = "64GB"
  bandwidth = "10Gbit/s"
  joins_at = "70s")",
      .run = run_simulate,
  };
}

}  // namespace sluice::cli
