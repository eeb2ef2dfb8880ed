#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::notices {

struct Warning {
  TimePoint deadline;
  bool whole_machine = false;
};

// One way to hear that a worker must leave. A source only speaks its protocol: the Watcher gives it
// a thread, retries it, and works out what is news. Calls return soon after
// `stop` is requested. They throw Error when the source cannot be read, which is not "no notice".
class Source {
 public:
  virtual ~Source() = default;

  [[nodiscard]] virtual std::string name() const = 0;

  // The warning in force. Nothing, after a warning, withdraws it. May wait for a change.
  [[nodiscard]] virtual std::optional<Warning> read(const std::stop_token& stop) = 0;

  // The platform's id for this machine, or empty. May be called while `read` runs.
  [[nodiscard]] virtual std::string machine_id(const std::stop_token& /*stop*/) { return {}; }

  // See Watcher::drained. May be called while `read` runs.
  virtual void drained(const std::string& /*machine*/,
                       const std::vector<std::string>& /*finished*/) {}
};

}  // namespace sluice::notices
