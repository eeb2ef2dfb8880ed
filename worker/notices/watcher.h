#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/logger.h"
#include "base/vocabulary.h"
#include "sluice/notice.h"

namespace sluice::notices {

// The callbacks run on the watcher's threads, one at a time, and only when something has changed.
// They must not block. Any of them may be empty.
struct Listener {
  std::function<void(const Notice&)> on_notice;
  std::function<void(const std::string& source)> on_withdrawn;
  // Whether the platform hints that this machine is more likely to go than others.
  std::function<void(bool at_risk)> on_risk;
  // Why notices cannot be seen, for a person. Empty once every source can be read again.
  std::function<void(const std::string& why)> on_health;
  // The platform has answered after `machine_id` or `site` had given up. It comes at most once.
  std::function<void(const std::string& machine, const Site& site)> on_identified;
};

// Runs the notice sources that the options ask for, on threads of its own. The watchers of
// one machine share their readings: see Feed.
class Watcher {
 public:
  // Throws Errc::invalid_argument if an option is wrong. No callback comes before `start`.
  Watcher(const NoticeOptions& options, Logger log);
  ~Watcher();

  // The platform's id for this machine, or empty. Blocks for a bounded time.
  [[nodiscard]] std::string machine_id();

  // Asks the platform for the zone unless one is given. Blocks for a bounded time.
  [[nodiscard]] Site site(std::string zone);

  // The length of the usual notice here. A pod's own grace limits it, once `site` has returned.
  [[nodiscard]] Duration grace() const;

  // The length of SIGTERM where the platform states none.
  [[nodiscard]] Duration sigterm_grace() const;

  void start(Listener listener);

  // Says that this worker, on `machine`, has been released. `finished` is the fleet's
  // Status::drained_machines since then. Where the options ask for it, the platform is told that it
  // need not wait. Blocks for a bounded time, and logs a failure instead of throwing.
  void drained(const std::string& machine, const std::vector<std::string>& finished);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::notices
