#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/commands.h"
#include "coordinator/core/drain/forecast.h"
#include "coordinator/core/events.h"
#include "sluice/policy.h"
#include "sluice/status.h"

namespace sluice::core {

struct Options {
  Policy policy;
  // The machine that the host itself runs on, if known.
  std::string own_machine;
  // The Unix time of TimePoint{}, for the times in reports.
  double unix_epoch = 0;
  // Whether the host's workers can finish a drain without it.
  bool solo_drains = false;
  // Whether each object is meant to have one copy outside a drain. The host then also reports every
  // object with several holders, and the core has surplus copies dropped. Otherwise the engine
  // makes and drops replicas by itself.
  bool single_copy = false;
  // Whether a leaver with nowhere to send is released at its deadline. The engine's own worker
  // would have exited at the notice, and whatever sent that notice is waiting for the exit.
  bool releases_stranded = false;
  // Commands are numbered on from this, so that a late answer to an earlier core matches none.
  CommandId last_command = 0;
  LedgerOptions ledger;
};

struct Step {
  std::vector<Command> commands;
  // When to send Tick. It replaces the previous time, and may be `now`.
  std::optional<TimePoint> wake_at;
};

// Every decision about drains and machines, as a state machine with no socket, thread, clock or
// lock. The same events at the same times always give the same commands.
class Core {
 public:
  // Throws Errc::invalid_argument if an option is not valid.
  explicit Core(Options options);
  ~Core();

  // `now` never goes back. If a step throws, an invariant has failed and the core may be half
  // changed. Every later call then throws too, and the host must build a new core from its workers.
  [[nodiscard]] Step step(const Event& event, TimePoint now);

  [[nodiscard]] const Policy& policy() const;
  [[nodiscard]] Status status() const;
  // With all of their keys.
  [[nodiscard]] std::vector<Loss> losses() const;
  [[nodiscard]] bool is_lost(const std::string& key) const;
  // A part of the lost objects whose keys are known.
  [[nodiscard]] std::vector<ObjectInfo> lost_objects(std::size_t first, std::size_t limit) const;
  // With all of its lost keys.
  [[nodiscard]] std::optional<DrainReport> report(DrainId drain) const;
  [[nodiscard]] std::optional<DrainId> open_drain(WorkerId worker) const;
  // The sources whose notices stand for this worker.
  [[nodiscard]] std::vector<std::string> notice_sources(WorkerId worker) const;
  // Whether another worker has a copy of the object that is neither an early nor a spare one.
  [[nodiscard]] bool has_lasting_copy(const std::string& key, WorkerId beside) const;

  // How many machines the fleet should have. Empty unless the ledger scales it.
  [[nodiscard]] std::optional<std::uint32_t> target() const;
  // Plain lines on the machine or worker of this name, and none if it is unknown. Without a name,
  // on the whole fleet.
  [[nodiscard]] std::vector<std::string> why(const std::string& name) const;

  // What each of these members would lose if all of them had their notice now.
  [[nodiscard]] std::vector<Forecast> forecast(const std::vector<Exposure>& wave) const;

  // The workers, with their room, that a leaver without a plan should turn to.
  [[nodiscard]] std::vector<Share> fallback_peers() const;

  // Where a write of `size` bytes should go: the least loaded worker that stays and has the room,
  // or `only` if that one does. The room of spare copies counts only if there is no other.
  [[nodiscard]] std::optional<WorkerId> place(std::uint64_t size,
                                              std::optional<WorkerId> only = {}) const;
  // Where its second copy should go, if the first goes to this member.
  [[nodiscard]] std::optional<WorkerId> place_second(std::uint64_t size, WorkerId first) const;
  // Whether the writes in this member's Usage must wait for spare copies to be dropped.
  [[nodiscard]] bool is_making_room(WorkerId worker) const;

 private:
  class Impl;

  [[nodiscard]] const Impl& intact() const;

  // Null once a step has failed.
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::core
