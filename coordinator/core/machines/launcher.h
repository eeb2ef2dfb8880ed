#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "coordinator/core/machines/machine_table.h"
#include "coordinator/core/machines/throttle.h"

namespace sluice::core {

// Decides what to launch, and in which pool, and follows each launch until it joins or fails.
//
// A refused or failed launch holds its pool back for a time that doubles, and the next pool is used
// meanwhile. A pool whose machine is slow or never joins is passed over for the boot timeout.
class Launcher {
 public:
  struct Pool {
    std::string name;
    // The failures in a row. While there are any, one launch at a time tries the pool.
    std::uint32_t failures = 0;
    TimePoint retry_at;
    std::string failure;
  };

  Launcher(Context& context, const View& view, MachineTable& machines, ExpectedWorkers& expected);

  void run(std::uint32_t target);
  void answered(const Launched& answer);
  // The provider says that this launch made this machine. The token may be anyone's.
  void recognise(const std::string& token, const std::string& id);
  void joined(const Machine& machine);
  void never_joined(const Machine& machine);

  [[nodiscard]] const std::vector<Pool>& pools() const { return pools_; }

 private:
  // Returns false if nothing can be launched for now.
  bool launch(Machine* replaced, std::string origin);
  void ask(Machine& request);
  void call_provider();
  void throttled(Machine& request, const std::string& error);
  void replace_hinted();
  void review_launches();
  void fail(Machine& request, std::string failure);
  void avoid(Pool& pool, std::string failure);
  void announce();

  [[nodiscard]] Pool& pool_of(const Machine& machine);
  [[nodiscard]] bool lacks_replacement(const Machine& machine);

  Context& context_;
  const View& view_;
  MachineTable& machines_;
  ExpectedWorkers& expected_;
  const FleetOptions& options_;
  std::vector<Pool> pools_;
  Throttle throttle_;
  std::deque<TimePoint> hint_launches_;
  Duration last_boot_ = std::chrono::seconds{60};

  // These are valid during one `run`.
  std::uint32_t charged_ = 0;
  std::vector<Machine*> in_doubt_;
  std::vector<const Pool*> being_retried_;
};

}  // namespace sluice::core
