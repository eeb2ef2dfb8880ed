#include "worker/notices/signals.h"

#include <algorithm>
#include <csignal>

#include "base/format.h"
#include "worker/notices/sources/local.h"
#include "worker/notices/sources/signal.h"

namespace sluice::notices {
namespace {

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
  const TimePoint usual = TimePoint::clock::now() + platform.sigterm_grace;
  const bool is_given = options.sigterm_grace || options.grace;
  if (const auto stated = platform.kill_time ? platform.kill_time() : std::nullopt) {
    return {.deadline = is_given ? std::min(*stated, usual) : *stated};
  }
  return {.deadline = usual, .at_once = platform.shuts_down_unannounced && !is_given};
}

Sources catch_signals(const NoticeOptions& options, const Platform& platform, const Logger& log) {
  Sources sources;
  if (options.handle_sigterm) {
    sources.push_back(make_signal_source(
        SIGTERM, [options, &platform] { return sigterm_warning(options, platform); }));
    log(LogLevel::info, "taking SIGTERM as a notice of {}{}",
        format_duration(platform.sigterm_grace),
        platform.kill_time ? ", unless the platform then says otherwise" : "");
  } else if (options.signal == SIGTERM) {
    throw Error(Errc::invalid_argument, "signal is SIGTERM, but handle_sigterm is false");
  }
  if (options.signal.value_or(SIGTERM) == SIGTERM) return sources;

  sources.push_back(make_signal_source(
      *options.signal, [options, &platform] { return advance_warning(options, platform); }));
  log(LogLevel::info, "taking signal {} as a notice too", *options.signal);
  return sources;
}

}  // namespace sluice::notices
