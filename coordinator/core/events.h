#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/vocabulary.h"
#include "coordinator/core/machines/messages.h"

// What a host tells the core. Late and repeated events are harmless.
namespace sluice::core {

// The time that the core asked to be woken at has come.
struct Tick {};

// The worker is a member unless the same step answers with Refuse.
struct WorkerJoined {
  WorkerId worker = 0;
  std::string name;
  // If empty, the worker is a machine of its own.
  std::string machine;
  std::uint64_t memory = 0;
  // Whether the host makes the worker's own writes respect Reserve.
  bool honours_reservations = true;
  // It keeps objects on disk, takes no work, and gets only what would be lost otherwise.
  bool parking = false;
  // The process was a member before, so it is no replacement, and may be on a noticed machine.
  bool returning = false;
  // Further room on its disk, for leavers' data that no memory has room for. Usage counts both.
  std::uint64_t spill = 0;
  // The length of the usual notice on its platform, if it listens for any. Only forecasts use it.
  std::optional<Duration> grace;
  // The bytes a second that its disk takes, if all that it receives goes there. 0 for no limit.
  std::uint64_t disk_rate = 0;
};

// The worker is dead. Objects that this leaves unique on leavers are listed after this event.
struct WorkerLost {
  WorkerId worker = 0;
};

// A worker's totals, whenever they change. The core adds ObjectsSaved to them by itself, so totals
// that include a save must follow that event.
struct Usage {
  WorkerId worker = 0;
  // Held, and promised to writes that are under way; not counting what a Send has in flight.
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  // Tasks and writes that may still add an object, and the bytes expected of the tasks.
  std::uint32_t tasks = 0;
  std::uint64_t task_output_bytes = 0;
  std::uint32_t readers = 0;
};

struct Noticed {
  WorkerId worker = 0;
  Notice notice;
};

struct NoticeWithdrawn {
  WorkerId worker = 0;
  std::string source;
};

// The platform thinks that the worker's machine may get a notice soon. It retires nobody.
struct RiskHinted {
  WorkerId worker = 0;
  bool at_risk = true;
};

// The worker cannot read a source of notices. `why` is empty once it can again.
struct SourceHealth {
  WorkerId worker = 0;
  std::string why;
};

// Something else is launching this many workers. Replaces the previous expectation.
struct Expected {
  std::uint32_t count = 0;
  Duration in{};
};

// Objects on a leaver that no staying worker holds: the answer to TakeStock, and then each one
// that appears later. Hosts keep a page to about kPageObjects, so that no step takes long.
struct ObjectsListed {
  WorkerId worker = 0;
  std::vector<ObjectInfo> objects;
};

inline constexpr std::size_t kPageObjects = 4096;

// Listed objects that need no saving any more: removed, superseded, or copied by the host itself.
struct ObjectsDropped {
  std::vector<ObjectRef> objects;
};

// Objects on a leaver, listed or not, that cannot be moved, such as actors. They keep the leaver
// until its margin, and are then reported as lost, unless ObjectsDropped names them first.
struct ObjectsStuck {
  WorkerId worker = 0;
  std::vector<ObjectInfo> objects;
  // For a person, as in "an actor cannot be moved".
  std::string cause;
};

// Acknowledges a Send, in as many parts as the host likes: `to` holds these objects, has checked
// them, and readers will find them there. It counts even after the Send has failed or been aborted.
struct ObjectsSaved {
  CommandId send = 0;
  WorkerId to = 0;
  std::vector<ObjectRef> objects;
};

// The objects of a Send that have not been saved or dropped by now did not arrive.
struct SendFailed {
  CommandId send = 0;
  std::string cause;
};

// Acknowledges a TakeStock.
struct StockTaken {
  CommandId id = 0;
};

// Acknowledges a Probe. The result is empty if it failed.
struct Probed {
  CommandId id = 0;
  std::optional<ProbeResult> result;
};

using Event = std::variant<Tick, WorkerJoined, WorkerLost, Usage, Noticed, NoticeWithdrawn,
                           RiskHinted, Expected, ObjectsListed, ObjectsDropped, ObjectsStuck,
                           ObjectsSaved, SendFailed, StockTaken, Probed, SourceHealth, Restored,
                           Heard, Scaled, Demanded, Adopted, Launched, Terminated, MachinesListed>;

}  // namespace sluice::core
