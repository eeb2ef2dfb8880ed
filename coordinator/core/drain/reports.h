#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <vector>

#include "coordinator/core/state.h"

namespace sluice::core {

// Tells what each drain has saved and lost, and remembers those that have ended.
class Reports {
 public:
  explicit Reports(State& state) : state_(state) {}

  // Keeps, logs and publishes the last report of a drain.
  void close(const Drain& drain, DrainOutcome outcome, std::vector<ObjectInfo> lost = {});
  // Logs and publishes what stands to be lost, for a leaver that is alive past its deadline.
  void publish_overdue(Drain& drain);
  // Counts and logs a worker that has gone with no drain.
  void vanish(const Member& member);

  [[nodiscard]] Status status() const;
  [[nodiscard]] std::optional<DrainReport> report(DrainId id) const;

 private:
  [[nodiscard]] double unix_time(TimePoint time) const;
  [[nodiscard]] std::optional<double> unix_time(std::optional<TimePoint> time) const;
  [[nodiscard]] DrainReport outline(const Drain& drain) const;
  [[nodiscard]] DrainReport describe_open(const Drain& drain, std::size_t most_keys) const;
  [[nodiscard]] std::string cause_of_loss(const Drain& drain) const;
  [[nodiscard]] std::string causes_of_loss(const Drain& drain, bool lost_movable) const;
  [[nodiscard]] MachineCounts count_machines() const;
  [[nodiscard]] std::vector<std::string> drained_machines() const;
  void publish(const DrainReport& report);

  struct Ended {
    DrainReport report;
    // The lost keys beyond those in the report.
    std::vector<std::string> more_keys;
    std::string machine;
  };

  State& state_;
  std::deque<Ended> ended_;
  std::size_t more_keys_kept_ = 0;
  std::uint64_t vanished_bytes_ = 0;
};

}  // namespace sluice::core
