#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "worker/agent/events.h"

namespace sluice::worker {

// Makes every decision of a worker. It keeps the worker in the fleet, obeys the coordinator and
// reports to it, and drains alone if the worker must leave while the coordinator is silent.
//
// It has no socket, thread, lock or clock, so the same calls always give the same outputs. Its host
// is the Runtime or a simulation, which owns the store and moves the bytes. Not thread-safe.
class Agent {
 public:
  // Returns one part of the store's objects, counting from 0, or nothing beyond the last part. An
  // object is always in the same part. It must not call the agent.
  using ListObjects = std::function<std::optional<std::vector<ObjectInfo>>(std::size_t part)>;

  // `coordinator` stands in for the wildcard in a peer's address.
  Agent(Endpoint coordinator, ListObjects list_objects);
  ~Agent();

  // The host carries out the outputs in order, before its next step. `now` never goes back.
  [[nodiscard]] Outputs step(Input input, TimePoint now);

  // Each task that starts must end, with the part of its estimated output that no successful put
  // has accounted for. Step LoadChanged soon after either call; one may cover many calls.
  [[nodiscard]] bool try_start_task(const TaskEstimate& estimate, TimePoint now);
  void end_task(std::uint64_t bytes_not_produced);

  // The tasks that `try_start_task` would accept at `now`.
  [[nodiscard]] Admission admission(TimePoint now) const;

  // As those of Worker.
  [[nodiscard]] WorkerState state() const;
  [[nodiscard]] std::optional<WorkerNotice> notice() const;

  // While this is false, the store must refuse every object of a peer's solo send, even one that it
  // has. Otherwise two leavers could each take the other's copy for a safe one.
  [[nodiscard]] bool accepts_solo_sends() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::worker
