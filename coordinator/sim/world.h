#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include "coordinator/core/core.h"
#include "coordinator/sim/clock.h"
#include "coordinator/sim/directory.h"
#include "coordinator/sim/outcome.h"
#include "coordinator/sim/scenario.h"
#include "coordinator/sim/wires.h"

namespace sluice::sim {

// A host of the core, with its workers, on a virtual clock and network. The core is told only
// what a real host could know. Each command is checked against the rules: no Send passes a limit,
// no worker is released with an unsafe object, and no sole copy is discarded.
class World {
 public:
  // Core::step, or a rival policy to compare it with.
  using Decider = std::function<core::Step(const core::Event&, TimePoint)>;

  World(const Scenario& scenario, Decider decider, Narrator narrator = {});

  // Runs until nothing more happens. The outcome's status is left empty.
  [[nodiscard]] Outcome run();

 private:
  struct Worker {
    // The process runs. The host may learn only later that it does not.
    bool alive = false;
    bool member = false;
    bool leaving = false;
    bool holding = false;
    bool gate_open = true;
    bool notice_stands = false;
    std::uint64_t reserved = 0;
    // The Sends that the core counts as in flight to this worker.
    std::map<CommandId, std::vector<ObjectId>> awaited;
  };

  // When a run ends in which nothing but the core's timers is left.
  [[nodiscard]] TimePoint lull_ends_at() const;

  // What the scenario makes happen.
  void plan_life(std::size_t w);
  void join(std::size_t w);
  void give_notice(std::size_t w);
  void kill(std::size_t w);
  void apply(const Edit& edit);
  void update_expectation(int change);

  // The host.
  void tell(core::Event event) { events_.push_back(std::move(event)); }
  void run_core();
  void tell_usage(std::size_t w);
  void report(const std::vector<ObjectId>& ids);
  // The true answer, against which the commands of the core are checked.
  [[nodiscard]] bool is_safe(ObjectId id) const;
  [[nodiscard]] std::uint64_t bytes_awaited(std::size_t w) const;
  void expel(std::size_t w);
  void commit_whole_objects(Wires::Batch batch);
  void commit(const Wires::Batch& batch);
  void fail(const core::Send& send, const std::string& cause);
  // Carries a message between the host and a worker. A reliable one may be late, but not lost.
  enum class Post { reliable, lossy };
  void post(Post kind, Clock::Action deliver);

  void obey(const core::Refuse& command);
  void obey(const core::SetState& command);
  void obey(const core::Admit& command);
  void obey(const core::ListObjects& command);
  void obey(const core::Sync& command);
  void obey(const core::Reserve& command);
  void obey(const core::Probe& command);
  void obey(const core::Send& command);
  void obey(const core::Abort& command);
  void obey(const core::DropCopies& command);
  void obey(const core::Release& command);
  void obey(const core::Note& command);
  void obey(const auto& /*command*/) {}

  void log(LogLevel level, std::string text);
  void require(bool holds, std::size_t w, const char* rule) const;
  [[nodiscard]] const WorkerSpec& spec(std::size_t w) const { return scenario_.workers[w]; }

  const Scenario& scenario_;
  Decider decider_;
  Narrator narrator_;
  Network network_;
  Clock clock_{network_};
  Wires wires_;
  Directory directory_;
  std::vector<Worker> workers_;
  std::vector<ObjectId> first_object_;
  // For each object, the Send that the core expects it from, or 0.
  std::vector<CommandId> carried_by_;
  // The early copies, by object and holder, with the leaver that made each.
  std::map<std::pair<ObjectId, std::size_t>, std::size_t> early_copies_;
  std::mt19937_64 random_;
  std::deque<core::Event> events_;
  std::optional<TimePoint> wake_at_;
  // The last scripted event or arrival.
  TimePoint busy_until_;
  // When the core last gave up a Send, which it may yet try again.
  TimePoint aborted_at_;
  int expected_ = 0;
  Outcome outcome_;
};

}  // namespace sluice::sim
