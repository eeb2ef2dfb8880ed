#include "cli/commands/drain.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/format.h"
#include "base/units.h"
#include "base/vocabulary.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/render.h"
#include "transfer/client/drain_wait.h"

namespace sluice::cli {
namespace {

using namespace std::chrono_literals;
using transfer::DrainWait;

constexpr Duration kRedrawEvery = 100ms;
constexpr Duration kPlainLineEvery = 2s;
constexpr Duration kExpectedWithin = 60s;

// Returns nothing while the coordinator restarts.
std::optional<Lines> progress_of(Client& client, const std::vector<DrainWait>& waits, bool live) {
  Status status;
  try {
    status = client.status();
  } catch (const Error& error) {
    if (error.code() != Errc::unreachable) throw;
    return {};
  }
  Lines lines;
  for (const DrainReport& drain : status.drains) {
    if (std::ranges::any_of(waits, [&](const DrainWait& wait) { return wait.follows(drain); })) {
      lines.push_back(render_progress(drain, status, unix_now(), live));
    }
  }
  return lines;
}

// Shows progress on standard error until none of the drains is running.
void wait_for(Client& client, std::vector<DrainWait>& waits) {
  const bool live = is_terminal(stderr);
  LiveLines display(stderr);
  const auto show = [&] {
    if (const auto lines = progress_of(client, waits, live)) {
      live ? display.draw(*lines) : print_lines(stderr, *lines);
    }
  };
  const auto now = [] { return std::chrono::steady_clock::now(); };
  // A plain line is not printed at once, because a worker may not yet have reported what it holds.
  TimePoint show_at = live ? now() : now() + kRedrawEvery;
  // Every drain is asked in each round, since a restart may change the ids of all.
  for (bool is_running = true; is_running;) {
    is_running = false;
    for (DrainWait& wait : waits) is_running |= !wait.wait_until(client, show_at);
    if (is_running || live) show();
    show_at = now() + (live ? kRedrawEvery : kPlainLineEvery);
  }
}

Exit drain(const Arguments& arguments) {
  const auto within = arguments.get("within", parse_duration);
  const bool wait = arguments.enabled("wait");
  std::vector<std::string> names;
  for (const std::string& name : arguments.operands()) {
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  Client client = connect(arguments);
  const std::vector<DrainId> ids = client.drain(names, within);
  if (!wait) {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      fmt::print("drain {} of {}: started\n", ids[i], printable(names.at(i)));
    }
    return Exit::done;
  }
  return follow_drains(client, ids);
}

Exit cancel(const Arguments& arguments) {
  Client client = connect(arguments);
  Exit exit = Exit::done;
  for (const std::string& name : arguments.operands()) {
    try {
      client.cancel(name);
      fmt::print("drain of {}: cancelled\n", printable(name));
    } catch (const Error& error) {
      if (error.code() != Errc::refused && error.code() != Errc::not_found) throw;
      print_error(error.what());
      exit = Exit::failed;
    }
  }
  return exit;
}

Exit expect(const Arguments& arguments) {
  const std::uint32_t count = parse_count(arguments.operands().at(0));
  const Duration in = arguments.get("in", parse_duration).value_or(kExpectedWithin);
  connect(arguments).expect(count, in);
  fmt::print("expecting {} in {}\n", count_of(count, "worker"), format_duration(in));
  return Exit::done;
}

}  // namespace

Exit follow_drains(Client& client, const std::vector<DrainId>& ids) {
  Exit exit = Exit::done;
  std::vector<DrainWait> waits(ids.begin(), ids.end());
  wait_for(client, waits);
  for (const DrainWait& wait : waits) {
    const DrainReport& report = wait.report();
    print_lines(stdout, render_report(report));
    if (report.outcome == DrainOutcome::partial) exit = Exit::data_lost;
    if (report.outcome == DrainOutcome::cancelled) exit = std::max(exit, Exit::failed);
  }
  return exit;
}

Command drain_command() {
  return {
      .name = "drain",
      .summary = "Retire workers, moving their data to the others",
      .operands = {"NAME", "The workers; none of them receives from another", 1},
      .options = client_options({
          {"within", "DURATION", "A firm deadline (default: none; start now, and wait for room)"},
          {"wait", "", "Show progress, then the report; exit 3 if data was lost"},
      }),
      .notes = R"(With a deadline, a worker holds its data until a new worker joins, or until
the latest safe moment. Ctrl-C ends the wait, not the drain: see `sluice cancel`.

Examples:
  sluice drain a --wait
  sluice drain a b c --within 2m --wait)",
      .run = drain,
  };
}

Command cancel_command() {
  return {
      .name = "cancel",
      .summary = "Withdraw a drain that `sluice drain` started",
      .operands = {"NAME", "The workers", 1},
      .options = client_options(),
      .notes =
          "A notice from a platform or a signal cannot be cancelled.\n\n"
          "Example:\n  sluice cancel a",
      .run = cancel,
  };
}

Command expect_command() {
  return {
      .name = "expect",
      .summary = "Say how many workers something else is launching",
      .operands = {"COUNT", "Replaces any earlier count", 1, 1},
      .options = client_options({{"in", "DURATION", "When they are due (default: 60s)"}}),
      .notes = "The count lapses if they do not come.\n\nExample:\n  sluice expect 3 --in 90s",
      .run = expect,
  };
}

}  // namespace sluice::cli
