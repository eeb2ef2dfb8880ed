#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "coordinator/core/state.h"

namespace sluice::core {

// Moves parked objects back to memory, one parking worker at a time. They are safe where they
// are, so it takes no link or room while any drain is open, and lets replacements gather first.
class Unparker {
 public:
  explicit Unparker(State& state) : state_(state) {}

  void welcome(WorkerId parking) { parkings_[parking]; }

  // Each of these ignores what is not its own.
  void list(const ObjectsListed& listed);
  void stock_taken(CommandId id);
  void save(const ObjectsSaved& saved);
  void drop(const ObjectsDropped& dropped);
  void fail(CommandId send);

  [[nodiscard]] std::optional<TimePoint> wake_at() const;
  void run();

 private:
  // What the last round left behind. Another is pointless until that changes.
  struct Leftover {
    std::uint64_t objects = 0;
    std::uint64_t smallest = 0;
  };

  struct PendingSend {
    WorkerId to = 0;
    TimePoint give_up_at;
    std::unordered_map<std::string, ObjectInfo> objects;
  };

  struct Round {
    WorkerId parking = 0;
    // 0 once the list is complete.
    CommandId stock_request = 0;
    TimePoint give_up_at;
    std::map<std::string, ObjectInfo> waiting;
    std::map<CommandId, PendingSend> pending_sends;
    std::uint64_t smallest_left = UINT64_MAX;
    std::uint64_t returned_bytes = 0;
    std::uint64_t batch_bytes = 0;
  };

  [[nodiscard]] std::uint64_t most_room() const;
  [[nodiscard]] bool fleet_is_growing() const;
  void begin_round();
  void continue_round();
  void send_batch();
  // Takes the object out of its flight, and returns its size if it was in it.
  std::optional<std::uint64_t> finish(PendingSend& pending, const ObjectRef& object);
  void abandon(CommandId send);

  State& state_;
  std::map<WorkerId, Leftover> parkings_;
  std::optional<Round> round_;
  TimePoint look_at_;
  // Since when a round has been put off for workers that may be about to join.
  std::optional<TimePoint> put_off_at_;
};

}  // namespace sluice::core
