#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "worker/agent/coordinator_session.h"
#include "worker/agent/events.h"
#include "worker/agent/gate.h"

namespace sluice::worker {

// Takes each task's result through BeginPut, the store and EndPut. A put whose connection ends
// starts again on the next one, and gets a higher version there.
class Puts {
 public:
  Puts(CoordinatorSession& session, Gate& gate, Outputs& outputs)
      : session_(session), gate_(gate), outputs_(outputs) {}

  void add(input::Put put, TimePoint now);
  void on_answer(const control::Envelope& answer);
  void on_stored(const input::ResultStored& stored, TimePoint now);
  void on_connection_closed();
  // Begins the puts that wait for a coordinator, or fails those that have waited for too long.
  void retry(TimePoint now);

 private:
  enum class Phase { waiting, beginning, storing, ending };

  struct OpenPut {
    input::Put input;
    TimePoint give_up_at;
    Phase phase = Phase::waiting;
    // The version of this attempt, and the connection on which it is valid.
    std::uint64_t version = 0;
    ConnectionId connection = 0;
    bool has_been_stored = false;
    // Set if the result did not fit. The put fails once the coordinator knows.
    std::optional<Error> error;
  };

  void begin(OpenPut& put);
  void abandon_attempt(OpenPut& put);
  // Destroys `put`.
  void finish(const OpenPut& put, std::optional<Error> error);

  CoordinatorSession& session_;
  Gate& gate_;
  Outputs& outputs_;
  std::map<PutId, OpenPut> open_;
  std::map<control::RequestId, PutId> by_request_;
};

}  // namespace sluice::worker
