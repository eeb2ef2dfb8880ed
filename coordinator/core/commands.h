#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/vocabulary.h"
#include "coordinator/core/drain/record.h"
#include "coordinator/core/machines/messages.h"
#include "coordinator/core/objects/loss_record.h"
#include "sluice/log.h"
#include "sluice/status.h"

// What the core asks of its host, which carries the commands out in order. A suspect worker may
// miss them: the core repeats what it needs to know when it resumes.
namespace sluice::core {

// The worker may not join, or is no member any more. Tell it why, and forget it.
struct Refuse {
  WorkerId worker = 0;
  std::string reason;
};

// A worker that is not `running` is a leaver, and the host places no write on it.
struct SetState {
  WorkerId worker = 0;
  WorkerState state = WorkerState::running;
};

// Sets the worker's work gate. This alone says whether a leaver may start tasks.
struct Admit {
  WorkerId worker = 0;
  Admission admission;
};

// Report the holders of each object on the worker, and again whenever they change, also for objects
// that come later.
struct ListObjects {
  WorkerId worker = 0;
};

// Ends a ListObjects, as the worker's going does.
struct StopListing {
  WorkerId worker = 0;
};

// Answer Synced once the worker has obeyed every earlier command, and its copies and its Usage
// have been reported as of then.
struct Sync {
  CommandId id = 0;
  WorkerId worker = 0;
  // The answer may release a leaver, so a host that hears late of erased copies should catch up.
  bool is_last = false;
};

// The worker's own writes must leave this much free for leavers' data, that in flight included.
// Replaces the previous figure.
struct Reserve {
  WorkerId worker = 0;
  std::uint64_t bytes = 0;
};

// Measure the path, using it for about `duration` and at most `most_bytes`, and answer Probed.
struct Probe {
  CommandId id = 0;
  WorkerId from = 0;
  WorkerId to = 0;
  Duration duration{};
  std::uint64_t most_bytes = 0;
};

// Measure the worker's spill disk, and report the rate in its Usage. It comes once for each member.
struct MeasureSpill {
  WorkerId worker = 0;
};

// Time is running out, so report the leaver's `until_forced` objects as movable, if they can be
// moved at all. That holds for later ones too. It comes once for each drain.
struct ForceMoves {
  WorkerId worker = 0;
};

// Copy the objects, after those of earlier Sends on the same path. The sender keeps its copies.
// Report the new copies, or answer SendFailed. It may come during a hold, as an early copy.
struct Send {
  CommandId id = 0;
  WorkerId from = 0;
  WorkerId to = 0;
  std::vector<ObjectRef> objects;
  // The copies are spare ones. The engine must not drop them by itself, nor spill to take them.
  bool is_spare = false;
};

// Stop a Send as far as that is still possible. It needs no answer.
struct Abort {
  CommandId send = 0;
  WorkerId from = 0;
  WorkerId to = 0;
};

// A worker that stays, or a leaver that still holds, has these objects too. Erase them here, and
// report their holders.
struct DropCopies {
  WorkerId worker = 0;
  std::vector<ObjectRef> objects;
};

struct Share {
  WorkerId to = 0;
  std::uint64_t bytes = 0;
};

// What a leaver is to do by itself if it stops hearing from the host. It replaces the previous one,
// and comes only with Options::solo_drains.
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

// Keep this for DrainsRestored, in place of the record of the same drain.
struct RememberDrain {
  DrainRecord record;
};

struct ForgetDrain {
  DrainId drain = 0;
};

// Keep these for LossesRestored, in place of those with the same id or number. A page with no
// objects is to be forgotten.
struct RememberLoss {
  LossRecord record;
};

struct RememberLostPage {
  LostPage page;
};

struct ForgetLoss {
  LossId loss = 0;
};

// For the log.
using Note = Decision;

using Command =
    std::variant<Refuse, SetState, Admit, ListObjects, StopListing, Sync, Reserve, Probe,
                 MeasureSpill, ForceMoves, Send, Abort, DropCopies, Fallback, Release, Publish,
                 RememberDrain, ForgetDrain, RememberLoss, RememberLostPage, ForgetLoss, Note,
                 Launch, Terminate, ListMachines, RememberMachine, RememberScale, ReportTasks>;

}  // namespace sluice::core
