#include "cli/commands/drain.h"

#include <algorithm>
#include <thread>

#include <fmt/core.h>

#include "base/format.h"
#include "base/units.h"
#include "base/vocabulary.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/render.h"

namespace sluice::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRedrawEvery = 100ms;
constexpr Duration kPlainLineEvery = 2s;
constexpr Duration kExpectedWithin = 60s;
constexpr Duration kLongestRestart = 10s;

// The pause is a small share of the wait so far, so that a short drain's end is seen at once, and a
// long hold costs the coordinator little.
Duration poll_pause(Duration waited) {
  return std::clamp<Duration>(waited / 50, 1ms, kRedrawEvery);
}

// A drain goes on while its coordinator is restarted, as in an upgrade, and so does the wait.
template <typename Call>
auto across_restart(Call call) {
  const auto give_up_at = std::chrono::steady_clock::now() + kLongestRestart;
  for (;; std::this_thread::sleep_for(kRedrawEvery)) {
    try {
      return call();
    } catch (const Error& error) {
      if (error.code() != Errc::unreachable && error.code() != Errc::not_found) throw;
      if (std::chrono::steady_clock::now() < give_up_at) continue;
      if (error.code() == Errc::not_found) throw;
      throw Error(error.code(), fmt::format("{}; the drain goes on without it", error.what()));
    }
  }
}

// A coordinator that has restarted without a journal learns of a drain only when its leaver
// returns, and may have given the id to another drain by then.
DrainReport read_again(Client& client, const DrainReport& known) {
  try {
    DrainReport report = client.report(known.id);
    if (report.worker == known.worker) return report;
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
  }
  const std::vector<DrainReport> drains = client.status().drains;
  const auto found =
      std::ranges::find(drains.rbegin(), drains.rend(), known.worker, &DrainReport::worker);
  if (found != drains.rend()) return client.report(found->id);
  throw Error(
      Errc::not_found,
      fmt::format("the coordinator no longer knows the drain of {}, which may not have ended",
                  printable(known.worker)));
}

Lines progress_of(Client& client, const std::vector<DrainReport>& followed, bool live) {
  const Status status = across_restart([&] { return client.status(); });
  Lines lines;
  for (const DrainReport& drain : status.drains) {
    const auto is_it = [&](const DrainReport& known) {
      return known.id == drain.id && known.worker == drain.worker;
    };
    if (std::ranges::none_of(followed, is_it)) continue;
    lines.push_back(render_progress(drain, status, unix_now(), live));
  }
  return lines;
}

// Shows progress on standard error until none of the drains is running, and returns their reports.
std::vector<DrainReport> wait_for(Client& client, const std::vector<DrainId>& ids) {
  std::vector<DrainReport> reports;
  reports.reserve(ids.size());
  for (const DrainId id : ids) reports.push_back(across_restart([&] { return client.report(id); }));

  const bool live = is_terminal(stderr);
  LiveLines display(stderr);
  const TimePoint began = std::chrono::steady_clock::now();
  // A plain line is not printed at once, because a worker may not yet have reported what it holds.
  TimePoint show_at = live ? began : began + kRedrawEvery;
  for (DrainReport& report : reports) {
    for (;;) {
      report = across_restart([&] { return read_again(client, report); });
      if (report.outcome != DrainOutcome::running) break;
      const TimePoint now = std::chrono::steady_clock::now();
      if (now >= show_at) {
        const Lines lines = progress_of(client, reports, live);
        live ? display.draw(lines) : print_lines(stderr, lines);
        show_at = now + (live ? kRedrawEvery : kPlainLineEvery);
      }
      std::this_thread::sleep_for(poll_pause(now - began));
    }
  }
  if (live) display.draw(progress_of(client, reports, live));
  return reports;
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
  for (const DrainReport& report : wait_for(client, ids)) {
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
