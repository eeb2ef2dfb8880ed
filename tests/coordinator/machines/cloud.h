#pragma once

#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "coordinator/core/machines/messages.h"
#include "coordinator/sim/clock.h"

namespace sluice::core {

// Each number is the chance for one call.
struct CloudFaults {
  double launch_fails = 0;
  // It makes the machine, and reports an error.
  double launch_answer_is_lost = 0;
  // It answers with an id, and makes nothing.
  double launch_lies = 0;
  double launch_is_throttled = 0;
  double never_boots = 0;
  double terminate_fails = 0;
  double terminate_lies = 0;
  double list_fails = 0;
  // Each listing shows a moment that is up to this long ago.
  Duration staleness{};
  Duration slowest_call{};
};

struct Instance {
  std::string token;
  std::string pool;
  TimePoint born_at;
  std::optional<TimePoint> died_at;
  int terminate_calls = 0;
  // Every call to terminate it fails.
  bool cursed = false;
};

// A provider in virtual time.
class Cloud {
 public:
  Cloud(sim::Clock& clock, std::uint64_t seed) : clock_(clock), random_(seed) {}

  [[nodiscard]] Launched launch(const Launch& command);
  [[nodiscard]] Terminated terminate(const Terminate& command);
  [[nodiscard]] MachinesListed list(const ListMachines& command);
  void destroy(const std::string& id);

  [[nodiscard]] std::vector<std::string> alive() const;
  [[nodiscard]] bool chance(double probability);
  [[nodiscard]] Duration up_to(Duration longest);

  CloudFaults faults;
  bool lists_tokens = false;
  std::string id_prefix = "i-";
  // How many more machines a pool has. One that is not here has no limit.
  std::map<std::string, int> supply;
  std::map<std::string, Instance> instances;
  int launch_calls = 0;
  // It throttles a launch that comes sooner than this after the last one that it took.
  Duration launch_gap{};
  std::function<void(const std::string&)> on_born;
  std::function<void(const std::string&)> on_died;

 private:
  sim::Clock& clock_;
  TimePoint launched_at_;
  std::mt19937_64 random_;
  std::map<std::string, std::string> id_by_token_;
};

}  // namespace sluice::core
