#include "worker/notices/signals.h"

#include <algorithm>
#include <csignal>

#include "base/format.h"
#include "worker/notices/sources/local.h"
#include "worker/notices/sources/signal.h"

namespace sluice::notices {
namespace {

std::optional<Duration> given_sigterm_grace(const NoticeOptions& options) {
  return options.sigterm_grace ? options.sigterm_grace : options.grace;
}

// Slurm's advance signal announces the job's end. If the signal comes long before that end, it has
// another cause, and the grace applies.
Warning advance_warning(const NoticeOptions& options, const Platform& platform) {
  const TimePoint now = TimePoint::clock::now();
  if (const auto end = platform.end_of_run ? platform.end_of_run() : std::nullopt) {
    const TimePoint deadline = to_monotonic(*end);
    if (deadline - now <= options.grace.value_or(kDeadlineLead)) {
      return {.deadline = deadline, .firm = true};
    }
  }
  return {.deadline = now + options.grace.value_or(kDefaultGrace)};
}

}  // namespace

Warning sigterm_warning(const NoticeOptions& options, const Platform& platform) {
  const TimePoint now = TimePoint::clock::now();
  const std::optional<Duration> given = given_sigterm_grace(options);
  if (const auto kill_at = platform.kill_time ? platform.kill_time() : std::nullopt) {
    return {.deadline = given ? std::min(*kill_at, now + *given) : *kill_at};
  }
  return {.deadline = now + given.value_or(platform.sigterm_grace),
          .at_once = platform.shuts_down_unannounced && !given};
}

Sources catch_signals(const NoticeOptions& options, const Platform& platform, const Logger& log) {
  Sources sources;
  sources.push_back(make_signal_source(
      SIGTERM, [options, &platform] { return sigterm_warning(options, platform); }));
  log(LogLevel::info, "taking SIGTERM as a notice of {}{}",
      format_duration(given_sigterm_grace(options).value_or(platform.sigterm_grace)),
      platform.kill_time ? ", unless the platform then says otherwise" : "");
  if (options.signal.value_or(SIGTERM) == SIGTERM) return sources;

  sources.push_back(make_signal_source(
      *options.signal, [options, &platform] { return advance_warning(options, platform); }));
  log(LogLevel::info, "taking signal {} as a notice too", *options.signal);
  return sources;
}

}  // namespace sluice::notices
