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
  // Someone who controls the kill has stated the deadline.
  bool firm = false;
  // The time until the deadline cannot be counted on, so there is to be no hold.
  bool at_once = false;
  // If set, the deadline may be days away, and is no notice until it is this near.
  std::optional<Duration> lead;
  // Identifies the event, for a source in which one event may replace another.
  std::string event;
};

// Makes the warning for a platform that gives no deadline. A hold is allowed only if the user has
// stated the grace.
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

// One source of notices. A source only implements its protocol: the Watcher gives it a thread,
// retries it, and reports changes. Calls return soon after `stop` is requested. They throw Error
// when the source cannot be read, which is not the same as "no notice".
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

  // Returns the warning in force. The call may wait for a change, but a first reading waits only in
  // a signal source.
  [[nodiscard]] virtual std::optional<Warning> read(const std::stop_token& stop) = 0;

  // The platform's id for this machine, or empty. May be called while `read` runs.
  [[nodiscard]] virtual std::string machine_id() { return {}; }

  // The same for its zone.
  [[nodiscard]] virtual std::string zone() { return {}; }

  // See Watcher::drained. May be called while `read` runs.
  virtual void drained(const std::string& /*machine*/,
                       const std::vector<std::string>& /*finished*/) {}

 private:
  Traits traits_;
};

using Sources = std::vector<std::unique_ptr<Source>>;

}  // namespace sluice::notices
