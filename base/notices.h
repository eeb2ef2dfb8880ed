#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/vocabulary.h"

namespace sluice {

// The sources of the notices that a coordinator gives, and that no worker hears by itself.
inline constexpr const char* kOperatorSource = "operator";
inline constexpr const char* kFleetSource = "fleet";
inline constexpr const char* kPeersSource = "its peers";
// The engine is ending the process, which says nothing of the machine or of a later process.
inline constexpr const char* kSchedulerSource = "its scheduler";
// Something has sent the process a signal, and waits for its exit.
inline constexpr const char* kSignalSource = "signal";
// These are the end of a run, which is known long before.
inline constexpr const char* kSlurmSource = "slurm";
inline constexpr const char* kDeadlineSource = "deadline";

[[nodiscard]] inline bool is_coordinator_source(const std::string& source) {
  return source == kOperatorSource || source == kFleetSource || source == kPeersSource;
}

// The notices that stand for one worker, at most one from each source.
class Notices {
 public:
  // A repeated notice can bring its deadline forward, but never put it back. `heard_ago` is how
  // long a source that is new here has been known elsewhere.
  void add(const Notice& notice, TimePoint now, Duration heard_ago = {});
  // Returns false if the source has given none.
  bool withdraw(const std::string& source) { return by_source_.erase(source) > 0; }

  [[nodiscard]] bool empty() const { return by_source_.empty(); }
  // Whether any of them, or that of one source, is for the whole machine.
  [[nodiscard]] bool covers_machine() const;
  [[nodiscard]] bool covers_machine(const std::string& source) const;
  [[nodiscard]] std::vector<std::string> sources() const;
  // A source that has given a notice with a deadline and one without is listed twice.
  [[nodiscard]] std::vector<Notice> list(TimePoint now) const;
  // The earliest deadline, if any notice has one.
  [[nodiscard]] std::optional<TimePoint> deadline() const;
  // The source of the notice with that deadline, or else any source. There must be one.
  [[nodiscard]] const std::string& earliest_source() const;
  // The time from the first word of the notice with the earliest deadline to that deadline.
  [[nodiscard]] Duration length() const;
  // Whether there is a deadline, and every deadline is firm. An assumed one may come at any time.
  [[nodiscard]] bool is_firm() const;
  // Whether a notice came without a deadline.
  [[nodiscard]] bool start_at_once() const;

 private:
  struct Standing {
    TimePoint heard_at;
    std::optional<TimePoint> deadline;
    bool start_at_once = false;
    bool whole_machine = false;
    bool firm = true;
  };

  [[nodiscard]] const Standing* earliest() const;

  std::map<std::string, Standing> by_source_;
};

}  // namespace sluice
