#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/logger.h"
#include "worker/notices/dates.h"
#include "worker/notices/source.h"

namespace sluice::notices {

// The Slurm job that this process is part of, as `scontrol` shows it. Thread-safe.
class SlurmJob {
 public:
  struct State {
    // Empty if the job has no time limit.
    std::optional<WallTime> end;
    std::optional<WallTime> start;
    bool is_preempted = false;
    // Slurm has begun to kill its processes.
    bool has_ended = false;
  };

  // `first_end` is SLURM_JOB_END_TIME, which stands until `scontrol` has answered.
  SlurmJob(std::string id, std::optional<WallTime> first_end, Logger log);

  // Asks Slurm, or else returns the last known state. Throws Error if there is none.
  [[nodiscard]] State refresh(const std::stop_token& stop);

  // See Platform.
  [[nodiscard]] std::optional<WallTime> end();
  [[nodiscard]] std::optional<TimePoint> kill_time();

 private:
  [[nodiscard]] State ask(const std::stop_token& stop) const;

  const std::string id_;
  const Logger log_;
  std::mutex mutex_;
  std::optional<State> known_;
  bool is_failing_ = false;
};

// The job's end: a notice from `lead` before it, and at once after a preemption.
[[nodiscard]] std::unique_ptr<Source> make_slurm_source(std::shared_ptr<SlurmJob> job,
                                                        std::optional<Duration> lead, Logger log);

}  // namespace sluice::notices
