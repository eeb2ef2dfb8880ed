#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/vocabulary.h"
#include "coordinator/core/machines/messages.h"
#include "sluice/log.h"
#include "sluice/status.h"

// What the core asks of its host, which carries the commands out in order.
namespace sluice::core {

// The worker may not join, or is no member any more. Tell it why, and forget it.
struct Refuse {
  WorkerId worker = 0;
  std::string reason;
};

// A worker that is not `running` is a leaver: the host places no write on it, its copies do not
// make an object safe, and the host lists or drops its unique objects as they come and go.
struct SetState {
  WorkerId worker = 0;
  WorkerState state = WorkerState::running;
};

// Sets the worker's work gate.
struct Admit {
  WorkerId worker = 0;
  Admission admission;
};

// Once the worker has obeyed every earlier command, list all its unique objects and its Usage,
// then answer StockTaken. It is sent at the notice, and again as the last check before Release.
// For a parking worker that stays, list the objects that no staying worker holds in memory.
struct TakeStock {
  CommandId id = 0;
  WorkerId worker = 0;
};

// The worker's own writes must leave this much free for leavers' data, that in flight included.
// Replaces the previous figure.
struct Reserve {
  WorkerId worker = 0;
  std::uint64_t bytes = 0;
};

// Measure the path, using it for about `duration`, and answer Probed.
struct Probe {
  CommandId id = 0;
  WorkerId from = 0;
  WorkerId to = 0;
  Duration duration{};
};

// Copy the objects, after those of earlier Sends on the same path. The sender keeps its copies.
// Answer ObjectsSaved, or SendFailed.
struct Send {
  CommandId id = 0;
  WorkerId from = 0;
  WorkerId to = 0;
  std::vector<ObjectRef> objects;
};

// Stop a Send as far as that is still possible. It needs no answer.
struct Abort {
  CommandId send = 0;
  WorkerId from = 0;
};

// These parked objects are back in the memory of a worker that stays. Erase them from the disk.
struct Unpark {
  WorkerId worker = 0;
  std::vector<ObjectRef> objects;
};

struct Share {
  WorkerId to = 0;
  std::uint64_t bytes = 0;
};

// What a leaver is to do by itself if it stops hearing from the host. It replaces the previous one,
// and comes only with Options::fallbacks.
struct Fallback {
  WorkerId worker = 0;
  std::vector<Notice> notices;
  std::vector<Share> shares;
};

// The worker is no member any more, and may exit. No WorkerLost is needed.
struct Release {
  WorkerId worker = 0;
};

// A drain's outcome has changed.
struct Publish {
  DrainId drain = 0;
};

// For the log.
using Note = Decision;

using Command = std::variant<Refuse, SetState, Admit, TakeStock, Reserve, Probe, Send, Abort,
                             Unpark, Fallback, Release, Publish, Note, Launch, Terminate,
                             ListMachines, RememberMachine, RememberScale, ReportTasks>;

}  // namespace sluice::core
