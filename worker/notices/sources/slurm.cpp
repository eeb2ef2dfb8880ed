#include "worker/notices/sources/slurm.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <sstream>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include "base/format.h"
#include "base/notices.h"
#include "base/process.h"
#include "sluice/error.h"
#include "worker/notices/sources/local.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

// Every node of every job asks one controller. A preemption needs no polling: it sends SIGTERM.
constexpr Duration kAskSlurmEvery = 30s;
constexpr Duration kShortestAskPause = 2s;
// A notice by SIGTERM waits for the answer.
constexpr Duration kScontrolTimeout = 2s;
// A job's end sends SIGTERM to every process of a step twice, from slurmd and from srun, some
// milliseconds apart. The second one kills the scontrol that the first one has started.
constexpr int kTriesThroughSigterm = 3;
// A job is SIGNALING until every node has answered, which includes the start of its GraceTime.
constexpr auto kLiveStates = std::to_array<std::string_view>(
    {"RUNNING", "SIGNALING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING"});

std::string scontrol(std::vector<std::string> words, const std::stop_token& stop) {
  words.insert(words.begin(), "scontrol");
  // By default, times are local and have no zone.
  const process::Program program{std::move(words), {{"SLURM_TIME_FORMAT", "%s"}}};
  for (int tries = 1;; ++tries) {
    process::Outcome outcome = process::run(program, kScontrolTimeout, stop);
    if (outcome.status == 0) return std::move(outcome.output);
    if (outcome.status != 128 + SIGTERM || tries == kTriesThroughSigterm) {
      throw Error(Errc::io, fmt::format("scontrol failed with status {}: {}", outcome.status,
                                        outcome.last_error_line));
    }
  }
}

// The id of a job array shows all of its jobs, so the line is chosen by its own id.
std::string line_starting(const std::string& text, const std::string& start) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(start)) return line;
  }
  throw Error(Errc::protocol, fmt::format("scontrol shows no \"{}\"", start));
}

// The word after `label`, or empty.
std::string word_after(const std::string& line, const std::string& label) {
  std::string word;
  if (const auto at = line.find(label); at != std::string::npos) {
    std::istringstream(line.substr(at + label.size())) >> word;
  }
  return word;
}

Duration kill_wait() {
  const std::string line = line_starting(scontrol({"show", "config"}, {}), "KillWait ");
  int seconds = 0;
  if (!(std::istringstream(word_after(line, "=")) >> seconds)) {
    throw Error(Errc::protocol, "scontrol shows no number for KillWait");
  }
  return std::chrono::seconds{seconds};
}

class SlurmSource final : public Source {
 public:
  SlurmSource(std::shared_ptr<SlurmJob> job, std::optional<Duration> lead, Logger log)
      : Source({.name = kSlurmSource,
                .withdraws = true,
                .longest_backoff = kAskSlurmEvery,
                .remedy = "put scontrol on the PATH, or give the job's end as --deadline"}),
        job_(std::move(job)),
        lead_(lead),
        log_(std::move(log)) {}

  std::optional<Warning> read(const std::stop_token& stop) override {
    if (TimePoint::clock::now() >= ask_at_) {
      state_ = job_->refresh(stop);
      ask_at_ = TimePoint::clock::now() + time_until_next_ask();
      drop_lead_beyond_job();
    }
    // A job that has ended shows that moment as its end, and its SIGTERM has the real deadline.
    if (state_.has_ended) return warning_;
    warning_ = state_.end ? std::optional(end_of_run(*state_.end, lead_)) : std::nullopt;
    if (warning_ && state_.is_preempted) warning_->lead.reset();
    return warning_;
  }

 private:
  // Near the end Slurm is asked more often, so that a late extension still withdraws the notice.
  [[nodiscard]] Duration time_until_next_ask() const {
    const Duration left = state_.end ? time_until(*state_.end, "", wall_now()) : Duration::zero();
    return left > 0s ? std::clamp(left / 2, kShortestAskPause, kAskSlurmEvery) : kAskSlurmEvery;
  }

  // With such a lead, every replacement would leave at its start and be replaced in turn.
  void drop_lead_beyond_job() {
    if (!lead_ || !state_.start || !state_.end || state_.is_preempted || state_.has_ended) return;
    const Duration length = *state_.end - *state_.start;
    if (*lead_ < length - length / 20) return;
    log_(LogLevel::warning, "ignoring the lead of {}, because the whole job lasts only {}",
         format_duration(*lead_), format_duration(length));
    lead_.reset();
  }

  std::shared_ptr<SlurmJob> job_;
  std::optional<Duration> lead_;
  Logger log_;
  TimePoint ask_at_;
  SlurmJob::State state_;
  std::optional<Warning> warning_;
};

}  // namespace

SlurmJob::SlurmJob(std::string id, std::optional<WallTime> first_end, Logger log)
    : id_(std::move(id)), log_(std::move(log)) {
  if (first_end) known_ = State{first_end};
}

SlurmJob::State SlurmJob::ask(const std::stop_token& stop) const {
  const std::string line =
      line_starting(scontrol({"--oneliner", "show", "job", id_}, stop), "JobId=" + id_ + " ");
  const std::string state = word_after(line, " JobState=");
  return {.end = parse_unix_seconds(word_after(line, " EndTime=")),
          .start = parse_unix_seconds(word_after(line, " StartTime=")),
          .is_preempted = parse_unix_seconds(word_after(line, " PreemptTime=")).has_value(),
          .has_ended = std::ranges::find(kLiveStates, state) == kLiveStates.end()};
}

SlurmJob::State SlurmJob::refresh(const std::stop_token& stop) try {
  const State state = ask(stop);
  const std::scoped_lock lock(mutex_);
  is_failing_ = false;
  known_ = state;
  return state;
} catch (const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (!known_) throw;
  if (!std::exchange(is_failing_, true) && !stop.stop_requested()) {
    log_(LogLevel::warning, "cannot see whether the job's end has moved: {}",
         printable(error.what()));
  }
  return *known_;
}

std::optional<WallTime> SlurmJob::end() try { return refresh({}).end; } catch (const Error&) {
  return std::nullopt;  // The source reports that.
}

std::optional<TimePoint> SlurmJob::kill_time() try {
  const TimePoint now = TimePoint::clock::now();
  const State state = ask({});
  if (state.has_ended) return now + kill_wait();
  if (state.is_preempted && state.end) return to_monotonic(*state.end);
  return std::nullopt;  // The signal is not Slurm's.
} catch (const Error& error) {
  log_(LogLevel::warning, "cannot ask Slurm how much time is left: {}", printable(error.what()));
  return std::nullopt;
}

std::unique_ptr<Source> make_slurm_source(std::shared_ptr<SlurmJob> job,
                                          std::optional<Duration> lead, Logger log) {
  return std::make_unique<SlurmSource>(std::move(job), lead, std::move(log));
}

}  // namespace sluice::notices
