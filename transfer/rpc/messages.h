#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bucket.h"
#include "base/vocabulary.h"
#include "sluice/client.h"
#include "sluice/error.h"
#include "sluice/object_store.h"
#include "sluice/status.h"
#include "transfer/data/objects.h"

// The control protocol as plain values. Workers and clients each keep one connection to the
// coordinator. Any request may be answered with a Failure. A frame that is malformed, or has a
// value outside limits.h, gets a Failure that names the cause, and ends the connection.
//
// Join:   The worker sends Join, then Held for what it has, and then Load on each change and every
//         second. One that connects again repeats its notices too, and is suspect until it has
//         answered a Sync. Release ends the connection.
// Put:    BeginPut gets a Placement, and the client sends the bytes there. The worker's Stored
//         commits the version and answers EndPut. A small value goes in BeginPut and on in Store;
//         if that brings no Stored within a second, the answer is a Placement after all.
// Get:    Locate gets the holders. If no fetch succeeds, the client locates again.
// Move:   The sender gets Send, and reports only SendFailed. The receiver reports Stored. The
//         sender keeps its copy. Only the coordinator knows whether a copy is early or spare.
// Cancel: The worker keeps its objects. Once it has answered a Sync, the receivers get Erase.
//
// Releases can be mixed. An unknown field is skipped, and a missing one has its default. An older
// coordinator refuses pages, so the client makes single calls. An older worker ignores a Probe's
// `most_bytes`, and an older coordinator ignores MachineIdentified.
namespace sluice::control {

// So many objects fit in a frame, even with the longest keys.
inline constexpr std::size_t kPageObjects = 4096;

// A value of at most this size may pass through the coordinator. A key may be as long.
inline constexpr std::size_t kMaxRelayedBytes = 4096;

// A message of a later release. As a request it is refused, and otherwise ignored.
struct Unknown {};

// The answer to a request that has no result.
struct Done {};

// The answer to a request that failed. Without a request, the reason why the connection ends.
struct Failure {
  Errc code = Errc::refused;
  std::string text;
  // As in Error.
  bool is_lost = false;
};

// From a worker. It also gives notice with a Notice.

// A request, which makes the connection this worker's.
struct Join {
  WorkerId worker = 0;
  std::string name;
  std::string machine;
  std::uint64_t memory = 0;
  Endpoint address;
  bool parking = false;
  // The worker's id for life. The first release puts a new id in `worker` for each connection.
  WorkerId process = 0;
  std::uint64_t last_epoch = 0;
  // The length of its usual notice, if it listens for any.
  std::optional<Duration> grace;
  // The bytes a second that a parking worker's disk takes, or 0.
  std::uint64_t disk_rate = 0;
  // The notices that it knows only from a Fallback. It repeats its own as messages.
  std::vector<Notice> learnt;
  // The latest Remember's record, unless the worker has been told since that it stays.
  std::string record;
  Site site;
  // It understands UseBucket, and the messages that follow from that.
  bool knows_buckets = false;
  // Set if the worker stands for a bucket. New versions must then be above `highest_version`.
  std::optional<BucketAddress> bucket;
  std::uint64_t highest_version = 0;
  // Its objects are in the application's own store, and Held lists only those that it has reported.
  bool has_own_store = false;
  // It obeys Store.
  bool takes_values = false;
};

// A request, after Join: one page of what the worker has brought along.
struct Held {
  std::vector<ObjectInfo> objects;
};

// The worker's copy has failed its checksum, and is gone.
struct Damaged {
  ObjectRef object;
};

// Sent when it changes, and as the heartbeat.
struct Load {
  std::uint32_t tasks = 0;
  std::uint64_t task_output_bytes = 0;
  std::uint32_t readers = 0;
  // What the worker would store at a notice.
  std::uint64_t checkpoint_bytes = 0;

  bool operator==(const Load&) const = default;
};

// The worker holds all of these objects, and has checked them. A write's id is its version.
struct Stored {
  transfer::Origin origin;
  std::vector<ObjectInfo> objects;
};

struct Withdraw {
  std::string source;
};

struct RiskHint {
  bool at_risk = false;
};

// Why the worker cannot see notices. Empty once it can again.
struct SourceHealth {
  std::string why;
};

// What a worker has learnt of its machine since its Join. A machine id that it has given stands.
struct MachineIdentified {
  std::string machine;
  Site site;
};

struct SendFailed {
  CommandId send = 0;
  std::string cause;
};

// An upload or a download is still moving bytes, or is being retried.
struct SendBusy {
  CommandId send = 0;
};

struct Probed {
  CommandId id = 0;
  std::optional<ProbeResult> result;
};

// Answers a Sync: the worker has obeyed all that came before it, and has reported all it knows.
struct Synced {
  // A bucket has yet to learn of some erasures, for this reason.
  std::string not_durable_because;
};

// To a worker. Its gate is set with an Admission.

// The coordinator's heartbeat, and the first thing that it says after a Join. Clients send it too.
struct Alive {
  // New with each start of a coordinator.
  std::uint64_t epoch = 0;
};

// A worker that a leaver can send to by itself.
struct FallbackPeer {
  Endpoint address;
  // Its share of a plan, or its room.
  std::uint64_t bytes = 0;
  bool parking = false;
  std::string machine;
  bool is_bucket = false;
};

// Each of these two replaces the previous one.
struct Peers {
  std::vector<FallbackPeer> peers;
};

// For a leaver: why it leaves, and where its objects are to go.
struct Fallback {
  std::vector<Notice> notices;
  std::vector<FallbackPeer> shares;
};

// What a leaver sends by itself has this bit and its Join's `worker` for an id.
inline constexpr CommandId kSoloSend = CommandId{1} << 63U;

[[nodiscard]] inline std::optional<WorkerId> solo_sender(transfer::Origin origin) {
  if (origin.kind != transfer::Origin::Kind::drain || origin.id < kSoloSend) return std::nullopt;
  return origin.id - kSoloSend;
}

// A leaver keeps this record of its drain, unread, and returns it in every Join. A coordinator
// without a journal resumes the drain from it.
struct Remember {
  std::string record;
};

struct Sync {};

struct SetState {
  WorkerState state = WorkerState::running;
};

struct Reserve {
  std::uint64_t bytes = 0;
};

struct Probe {
  CommandId id = 0;
  Endpoint peer;
  Duration duration{};
  std::uint64_t most_bytes = UINT64_MAX;
  bool to_bucket = false;
};

struct Send {
  CommandId id = 0;
  Endpoint peer;
  std::vector<ObjectRef> objects;
  // The worker uploads the objects, and does not use `peer`.
  bool to_bucket = false;
  WorkerId receiver = 0;
};

struct Abort {
  CommandId send = 0;
};

// An Erase of a version that has not been removed or replaced is followed by a Sync. Until the
// answer, that worker's reports of the version do not count, because they may have crossed it.
struct Erase {
  std::vector<ObjectRef> objects;
};

struct Release {};

// A client's small value. The worker reports it as Stored, or does nothing if it lacks the room.
struct Store {
  ObjectInfo object;
  std::string value;
};

// For a bucket. Workers upload and download by themselves, and the coordinator passes these
// messages between them and the worker that stands for the bucket.

// To every worker, which checks its access and answers with BucketHealth.
struct UseBucket {
  BucketAddress address;
};

// Why the worker cannot use the bucket. Empty once it can again.
struct BucketHealth {
  std::string why;
};

// The store has acknowledged a segment of this Send. The bucket reports its objects as Stored.
struct Uploaded {
  CommandId send = 0;
  std::string segment;
};

// The bucket's answer to a Send. The receiver reports Stored or SendFailed.
struct Download {
  CommandId send = 0;
  WorkerId receiver = 0;
  std::vector<ParkedObject> objects;
};

// A download has found these objects missing or damaged. The bucket reads them, and reports Damaged
// if it finds the same.
struct Verify {
  std::vector<ObjectRef> objects;
};

// To the bucket: a version of the key below `floor` may be on its way there, and must never count.
// A floor of 0 withdraws that.
struct Tombstone {
  std::string key;
  std::uint64_t floor = 0;
};

// For a worker with an own store, whose application writes and erases objects without a put.

// To the worker: whether to report every object from now on, or only changes to those that it has
// reported. If `all`, the next Sync is answered only after a fresh and complete report.
struct Watch {
  bool all = false;
};

// To the worker: report these objects before answering the next Sync. With neither keys nor a
// prefix, they are those that it has reported before.
struct Find {
  std::vector<std::string> keys;
  std::optional<std::string> prefix;
  // An Erase of them is then obeyed. Otherwise the worker keeps what its application has written.
  bool for_removal = false;
};

// From the worker.
struct StoreChanged {
  std::vector<ObjectInfo> written;
  std::vector<ObjectRef> erased;
  // The rest of the store, and the part of that which has been listed but breaks a limit.
  ObjectStore::Totals unreported;
  ObjectStore::Totals invalid;
};

// From the worker: why its store fails to read the object. Empty once it can again.
struct Unreadable {
  ObjectRef object;
  std::string why;
};

// A client's requests, each followed by its answer unless that is Done.

// From a worker, it is the result of one of its tasks, and stays on that worker.
struct BeginPut {
  std::string key;
  std::uint64_t size = 0;
  std::optional<Duration> recompute;
  std::string worker;
  std::uint32_t copies = 1;
  // The bytes, if they are few. The answer is then Done if the coordinator has had them stored.
  std::optional<std::string> value;
};

// Begins the puts of a page as one. They go to the same workers, and their versions count up from
// the Placement's. Each shows as soon as it is stored.
struct BeginPutMany {
  struct Item {
    std::string key;
    std::uint64_t size = 0;
  };

  std::vector<Item> items;
  std::optional<Duration> recompute;
  std::string worker;
  std::uint32_t copies = 1;
};

// It comes once the workers have the room.
struct Placement {
  std::uint64_t version = 0;
  Endpoint address;
  // Where the second copy goes. The fleet can read the version only once both have it.
  std::optional<Endpoint> second;
};

// If the bytes were sent, it is answered once the fleet can read them. If not, it gives up the put,
// and for several items the answer is Outcomes: whether each has been stored all the same.
struct EndPut {
  std::uint64_t version = 0;
  bool sent = false;
};

// One for each item of a request.
struct Outcomes {
  std::vector<bool> items;
};

struct Locate {
  std::string key;
};

struct Location {
  std::uint64_t version = 0;
  // Those that stay come first.
  std::vector<Endpoint> holders;

  bool operator==(const Location&) const = default;
};

struct LocateMany {
  std::vector<std::string> keys;
};

struct Locations {
  struct Item {
    ObjectLocation::State state = ObjectLocation::State::absent;
    std::uint64_t version = 0;
    // In an own store it may be an estimate.
    std::uint64_t size = 0;
    // The index of its best holder.
    std::uint32_t holder = 0;
  };

  std::vector<Item> items;
  std::vector<Endpoint> holders;
};

// Answered with an ObjectLocation.
struct Describe {
  std::string key;
};

struct Remove {
  std::string key;
};

// Answered with Outcomes: whether each key existed.
struct RemoveMany {
  std::vector<std::string> keys;
};

struct List {
  std::string after;
  std::string prefix;
  std::uint32_t limit = kPageObjects;
  // It begins a listing, although `after` is set.
  bool is_first = false;
};

// One page, which is empty at the end.
struct Listing {
  std::vector<ListedObject> objects;
};

struct Drain {
  std::vector<std::string> workers;
  std::optional<Duration> within;
  bool firm = true;
};

struct Drains {
  std::vector<DrainId> ids;
};

struct Cancel {
  std::string worker;
};

struct Expect {
  std::uint32_t count = 0;
  Duration in{};
};

struct Inspect {
  std::vector<std::string> workers;
};

// Where those workers are, and the parts of the policy that decide how much a drain can save.
struct Inspection {
  std::vector<Endpoint> addresses;
  std::optional<Duration> margin;
  double safety_factor = 1;
  std::optional<double> max_bandwidth;
  std::optional<BucketAddress> bucket;
};

// Also the answer to itself and to Demand, with the target that results.
struct Scale {
  std::uint32_t machines = 0;
};

struct Demand {
  std::uint32_t tasks = 0;
  std::uint32_t tasks_per_machine = 1;
};

// Answered with a Document of plain lines.
struct Why {
  std::string name;
};

struct ReadStatus {};

struct ReadReport {
  DrainId drain = 0;
};

// Answered with a Document of every loss, with all of its keys.
struct ReadLosses {};

struct ForgetLosses {};

struct ReadMore {};

// A part of a text. ReadMore asks for the next.
struct Document {
  std::string part;
  bool more = false;
};

using Message =
    std::variant<Unknown, Done, Failure, Join, Load, Stored, Notice, Withdraw, SendFailed, Probed,
                 Synced, Sync, SetState, Admission, Reserve, Probe, Send, Abort, Erase, Release,
                 BeginPut, Placement, EndPut, Locate, Location, Remove, List, Listing, Drain,
                 Drains, Cancel, Expect, ReadStatus, ReadReport, ReadMore, Document, Held, Damaged,
                 RiskHint, SourceHealth, Inspect, Inspection, Scale, Demand, Why, Alive, Peers,
                 Fallback, Remember, SendBusy, UseBucket, BucketHealth, Uploaded, Download, Verify,
                 Tombstone, MachineIdentified, Watch, Find, StoreChanged, Unreadable, Store,
                 BeginPutMany, Outcomes, LocateMany, Locations, Describe, ObjectLocation,
                 RemoveMany, ReadLosses, ForgetLosses>;

// Numbers a request, and comes back with its answer. It is 0 on every other message.
using RequestId = std::uint64_t;

struct Envelope {
  RequestId request = 0;
  Message message;
};

}  // namespace sluice::control
