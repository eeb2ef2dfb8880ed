#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::notices {

inline constexpr Duration kDefaultGrace = std::chrono::seconds{30};

struct Warning {
  // Empty if the platform only hints at a risk.
  std::optional<TimePoint> deadline;
  bool whole_machine = false;
  // The time until the deadline cannot be counted on, so there is to be no hold.
  bool at_once = false;
  // If set, the deadline may be days away, and is no notice until it is this near.
  std::optional<Duration> lead;
  // Tells a source's events apart, where one may give way to another.
  std::string event;
};

// The warning of a platform that names no time, and promises none unless it was set up to.
[[nodiscard]] inline Warning undated_warning(std::optional<Duration> grace) {
  return {.deadline = TimePoint::clock::now() + grace.value_or(kDefaultGrace),
          .whole_machine = true,
          .at_once = !grace};
}

// Keeps in `earliest` whichever ends first. A mere hint comes last.
inline void keep_earliest(std::optional<Warning>& earliest, Warning warning) {
  const auto end = [](const Warning& of) { return of.deadline.value_or(TimePoint::max()); };
  if (!earliest || end(warning) < end(*earliest)) earliest = std::move(warning);
}

// One way to hear that a worker must leave. A source only speaks its protocol: the Watcher gives it
// a thread, retries it, and works out what is news. Calls return soon after `stop` is requested.
// They throw Error when the source cannot be read, which is not "no notice".
class Source {
 public:
  struct Traits {
    std::string name;
    // The pause between two readings.
    Duration interval = std::chrono::milliseconds{500};
    // Whether a reading without a warning withdraws the one before it.
    bool withdraws = false;
  };

  explicit Source(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Source() = default;

  [[nodiscard]] const Traits& traits() const { return traits_; }

  // The warning in force. It may wait for a change, but only a signal's first reading does.
  [[nodiscard]] virtual std::optional<Warning> read(const std::stop_token& stop) = 0;

  // The platform's id for this machine, or empty. May be called while `read` runs.
  [[nodiscard]] virtual std::string machine_id() { return {}; }

  // See Watcher::drained. May be called while `read` runs.
  virtual void drained(const std::string& /*machine*/,
                       const std::vector<std::string>& /*finished*/) {}

 private:
  Traits traits_;
};

using Sources = std::vector<std::unique_ptr<Source>>;

}  // namespace sluice::notices
