#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/vocabulary.h"
#include "coordinator/core/drain/record.h"
#include "coordinator/core/machines/messages.h"
#include "coordinator/core/objects/loss_record.h"

// The facts that a host reports to the core. Late and repeated events are harmless.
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
  // The process has been a member before, of this core or an earlier one. It is no replacement, it
  // may be on a noticed machine, and it is suspect until Resumed.
  bool returning = false;
  // Further room on its disk, for leavers' data that no memory has room for. Usage counts both.
  std::uint64_t spill = 0;
  // The length of the usual notice on its platform, if it listens for any. That makes it spot.
  std::optional<Duration> grace;
  // The bytes a second that its disk takes, if all that it receives goes there. 0 for no limit.
  std::uint64_t disk_rate = 0;
  // The last RememberDrain for a returning worker, if the worker has kept it.
  std::optional<DrainRecord> drain;
  // Identifies what restarts the worker's process, such as Dask's nanny. The worker takes over the
  // notices of the previous one under that supervisor, and those of its machine.
  std::string supervisor;
  // Its address without the port, unless that is a loopback one. Where a machine's id is missing,
  // this keeps a spare copy off the same machine.
  std::string address;
  // Set if it stands for the bucket at this URL. It then parks, and is on no machine. It has no
  // link that its senders would share, and no lease.
  std::string bucket;
  // Its application makes and drops replicas by itself, whatever Options::single_copy says.
  bool has_own_store = false;
};

// The connection to the worker has closed. The worker is suspect until Resumed, or until it is
// lost.
struct Disconnected {
  WorkerId worker = 0;
  std::string cause;
};

// A returning worker has reported all of its copies, and takes commands again. It may have missed
// any since it became suspect.
struct Resumed {
  WorkerId worker = 0;
  // The notices that stand at the worker: from its own sources, and from an earlier Fallback.
  std::vector<Notice> own;
  std::vector<Notice> learnt;
};

// Renews the worker's lease.
struct Heard {
  WorkerId worker = 0;
};

// The worker's process is known to be gone, and its copies with it.
struct WorkerLost {
  WorkerId worker = 0;
};

// The objects that had their last copy on the worker. If it has just gone, they are its whole loss,
// and replace what the core has derived from the copies and totals that it knew.
struct ObjectsLost {
  WorkerId worker = 0;
  std::vector<ObjectInfo> objects;
  // Further objects of a worker that has gone, whose keys the host does not know.
  Amount unnamed;
  // It may be empty if the worker has gone, since the core knows how.
  std::string cause;
};

// Objects are missing that these workers of an earlier core may yet bring. It replaces the last
// list.
struct WorkersAwaited {
  std::vector<std::string> names;
};

// A worker of an earlier core has not joined this one within a lease, and this much is missing. It
// replaces an earlier figure for that worker.
struct NotReturned {
  WorkerId worker = 0;
  std::string name;
  Amount missing;
  bool parks = false;
};

// These keys are back, have been stored again, or have been removed.
struct NoLongerLost {
  std::vector<std::string> keys;
};

// The operator has given up everything that is lost.
struct LossesForgotten {};

// What earlier cores asked their host to remember of losses. It comes before any other event.
struct LossesRestored {
  std::vector<LossRecord> losses;
  std::vector<LostPage> pages;
};

inline constexpr std::size_t kKeysInStatus = 100;

// A worker that has joined without a machine id has learnt it. One that has an id keeps it.
struct MachineIdentified {
  WorkerId worker = 0;
  std::string machine;
};

struct SiteReported {
  WorkerId worker = 0;
  Site site;
};

// The engine is retiring the worker by itself, and moves its objects. It has no drain for that.
struct Retiring {
  WorkerId worker = 0;
  bool retiring = true;
};

// A peer has received objects from the worker's solo drain.
struct SentAlone {
  WorkerId worker = 0;
};

// What earlier cores asked their host to remember. It comes before any worker joins. The leaver of
// each open drain is a suspect member from now on.
struct DrainsRestored {
  std::vector<DrainRecord> drains;
};

// A worker's totals, whenever they change. The core adds the arrivals of its Sends by itself, so
// totals that include an arrival must follow its CopiesReported.
struct Usage {
  WorkerId worker = 0;
  // Held, and promised to writes that are under way; not counting what a Send has in flight.
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  // The running tasks, and the bytes that they are still expected to add.
  std::uint32_t tasks = 0;
  std::uint64_t task_output_bytes = 0;
  std::uint32_t readers = 0;
  // The most that it can take now, if other things than objects fill its memory.
  std::optional<std::uint64_t> most_room;
  // What else keeps it up, as a task would, such as "a shuffle". Empty if nothing does.
  std::string kept_up_by;
  // The bytes a second that its spill disk takes, or 0 if that is unknown.
  std::uint64_t spill_rate = 0;
  // It runs a service that would end with it, such as an actor. A request may come at any time, so
  // it stays until its machine dies, unless its deadline is firm or the operator's.
  bool runs_service = false;
  // The most that it can hold now without spilling, if other things than objects fill its memory.
  std::optional<std::uint64_t> usable_memory;
  // A write is on its way to it.
  bool is_being_written = false;
  // What it would add at a notice. From then on, that counts as a task's output.
  std::uint64_t checkpoint_bytes = 0;
  // The part of its totals that the host cannot report, because a key or a version is not valid.
  std::uint64_t invalid_bytes = 0;
  std::uint64_t invalid_objects = 0;
};

// The host cannot tell how large some of a leaver's objects are, or how long they take to load.
struct CostsUnknown {
  WorkerId worker = 0;
};

// The engine runs this work again because the worker is leaving.
struct WorkRestarted {
  WorkerId worker = 0;
  std::uint64_t tasks = 0;
  std::uint64_t shuffles = 0;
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

// `why` says why the worker cannot read a source of notices, and is empty once it can again.
struct SourceHealth {
  WorkerId worker = 0;
  std::string why;
};

// `why` says why the worker cannot use the bucket, and is empty once it can again. From the bucket
// itself, it holds for every worker.
struct BucketHealth {
  WorkerId worker = 0;
  std::string why;
};

// Something else is launching this many workers. Replaces the previous expectation.
struct Expected {
  std::uint32_t count = 0;
  Duration in{};
};

// Stands in a list of holders for any worker that is no member, and is not being retired.
inline constexpr WorkerId kOutsideFleet = UINT64_MAX;

// What may yet become of objects that cannot be sent.
enum class Immovability {
  lasting,       // they keep their leavers until the margin, and are then reported as lost
  until_forced,  // as `lasting`, but the host can move them at a cost, and does after ForceMoves
  lost,          // they are gone already, so they are reported as lost and keep no leaver
};

// Exactly these workers hold each of these objects now. Without holders, the objects are removed.
// A higher version of a key replaces a lower one. The core derives from this what is safe, and what
// a Send has delivered. A worker's death needs no report of its copies. Another size or recompute
// time for the same version is a correction.
struct CopiesReported {
  std::vector<WorkerId> holders;
  // At most about kPageObjects, so that no step takes long.
  std::vector<ObjectInfo> objects;
  // Why they cannot be sent, as in "an actor cannot be moved", or empty if they can.
  std::string immovable_because;
  Immovability immovability = Immovability::lasting;
};

inline constexpr std::size_t kPageObjects = 4096;

// The worker holds objects that had no confirmed holder, which a report may have counted as lost.
// Only a host that never gives two values of a key the same version may send this.
struct ObjectsFound {
  WorkerId worker = 0;
  std::vector<ObjectInfo> objects;
};

// The objects of a Send that have not been reported at its receiver by now did not arrive.
struct SendFailed {
  CommandId send = 0;
  std::string cause;
};

// One end of a Send is still serialising, loading or uploading an object, so the Send has not
// stalled.
struct SendBusy {
  CommandId send = 0;
};

// Answers a Sync.
struct Synced {
  CommandId id = 0;
  WorkerId worker = 0;
};

// Answers a Probe. The result is empty if it failed.
struct Probed {
  CommandId id = 0;
  std::optional<ProbeResult> result;
  // What the sender spends on real objects and a probe does not show, such as serialising them.
  double seconds_per_byte = 0;
  double seconds_per_object = 0;
};

using Event =
    std::variant<Tick, WorkerJoined, Disconnected, Resumed, Heard, WorkerLost, ObjectsLost,
                 WorkersAwaited, NotReturned, NoLongerLost, LossesForgotten, LossesRestored,
                 MachineIdentified, SiteReported, Retiring, SentAlone, DrainsRestored, Usage,
                 CostsUnknown, WorkRestarted, Noticed, NoticeWithdrawn, RiskHinted, SourceHealth,
                 BucketHealth, Expected, CopiesReported, ObjectsFound, SendFailed, SendBusy, Synced,
                 Probed, Restored, Scaled, Demanded, Adopted, Launched, Terminated, MachinesListed>;

}  // namespace sluice::core
