#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::notices {

inline constexpr Duration kDefaultGrace = std::chrono::seconds{30};

// How long before a platform's scheduled event it becomes a notice.
inline constexpr Duration kDefaultLead = std::chrono::hours{1};

struct Warning {
  // What a warning means if it stood at the first reading, so that it began at an unknown time.
  enum class IfOld {
    same,
    // Its deadline counts from the reading, and may be much nearer.
    at_once,
    // The platform lists its event for a while after the reboot that it announced.
    hint,
  };

  // Empty if the platform only hints at a risk.
  std::optional<TimePoint> deadline;
  bool whole_machine = false;
  // Someone who controls the kill has stated the deadline.
  bool firm = false;
  // The time until the deadline cannot be counted on, so there is to be no hold.
  bool at_once = false;
  // If set, the deadline may be days away, and is no notice until it is this near.
  std::optional<Duration> lead;
  // The lead is at most half of the time that was left at the first reading. A leaver receives no
  // data, so a short job must not be one from its start.
  bool shortens_lead = false;
  // Identifies the event, for a source in which one event may replace another.
  std::string event;
  IfOld if_old = IfOld::same;

  bool operator==(const Warning&) const = default;
};

// Makes the warning for a platform that gives no deadline. A hold is allowed only if the user has
// stated the grace.
[[nodiscard]] inline Warning undated_warning(std::optional<Duration> grace) {
  return {.deadline = TimePoint::clock::now() + grace.value_or(kDefaultGrace),
          .whole_machine = true,
          .at_once = !grace,
          .if_old = Warning::IfOld::at_once};
}

// Keeps in `earliest` whichever ends first. A mere hint comes last, and an event that may be over
// must not hide one that is to come.
inline void keep_earliest(std::optional<Warning>& earliest, Warning warning) {
  const auto end = [](const Warning& of) {
    return std::tuple(!of.deadline, of.if_old == Warning::IfOld::hint, of.deadline);
  };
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
    // How long a healthy reading may wait for a change.
    Duration longest_wait{};
    // The longest pause after a failure. Each second of it may delay a notice by a second.
    Duration longest_backoff = std::chrono::seconds{2};
    // Everything else that a reading depends on, such as the service's address. The workers of a
    // machine share the readings of sources with the same name and scope, unless it is empty.
    std::string scope;
    // What to try when the source cannot be read.
    std::string remedy;
  };

  explicit Source(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Source() = default;

  [[nodiscard]] const Traits& traits() const { return traits_; }
  [[nodiscard]] Traits& traits() { return traits_; }

  // Returns the warning in force. The call may wait for a change, but a first reading waits only in
  // a signal source.
  [[nodiscard]] virtual std::optional<Warning> read(const std::stop_token& stop) = 0;

  // The platform's id for this machine, or empty. May be called while `read` runs.
  [[nodiscard]] virtual std::string machine_id(const std::stop_token& /*stop*/) { return {}; }

  // The same for its zone. It is called after `machine_id`, on the same thread.
  [[nodiscard]] virtual std::string zone(const std::stop_token& /*stop*/) { return {}; }

  // See Watcher::drained. May be called while `read` runs.
  virtual void drained(const std::string& /*machine*/,
                       const std::vector<std::string>& /*finished*/) {}

 private:
  Traits traits_;
};

using Sources = std::vector<std::unique_ptr<Source>>;

}  // namespace sluice::notices
