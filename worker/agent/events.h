#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "sluice/worker.h"
#include "transfer/rpc/messages.h"

// What a host tells the Agent, and what the Agent has the host do.
namespace sluice::worker {

// Numbers the agent's control connections, from 1. Inputs about an earlier one are ignored.
using ConnectionId = std::uint64_t;
// The host picks it. No two open puts have the same one.
using PutId = std::uint64_t;

inline constexpr std::chrono::milliseconds kTickInterval{250};

// Identifies a send. The host returns it unchanged.
struct SendTag {
  // The id of the send's origin: that of the coordinator's Send, or kSoloSend with the worker's id.
  CommandId id = 0;
  ConnectionId connection = 0;
  std::uint64_t solo_number = 0;
};

namespace input {

// Comes once. Only LoadChanged, and reports from notice sources or the store, may come before it.
struct Start {
  // The agent fills in `process`, `last_epoch`, `learnt` and `record`.
  control::Join join;
  bool wants_notice_task = false;
};

// Comes every kTickInterval after Start. A longer gap is taken for a pause of the process.
struct Tick {};

struct Connected {
  ConnectionId connection = 0;
  // The address of this end, which replaces a wildcard in the Join.
  Endpoint local;
};

// The connection could not be made, or has ended.
struct Disconnected {
  ConnectionId connection = 0;
  Error cause;
};

struct Received {
  ConnectionId connection = 0;
  control::Envelope envelope;
};

// A task has started or ended, or the number of peers' fetches under way has changed.
struct LoadChanged {
  std::uint32_t readers = 0;
};

// A peer's solo send has asked for room. A host whose control::Stored can trail the answer to that
// peer steps this before its next Received. Other hosts need not.
struct SoloOffered {};

// A task wants to store a result. One PutEnded follows, unless Exit comes first.
struct Put {
  PutId put = 0;
  control::BeginPut request;
  // The part of the task's estimated output that this result accounts for.
  std::uint64_t expected_bytes = 0;
};

// What the worker would store at a notice.
struct CheckpointExpected {
  std::uint64_t bytes = 0;
};

// Answers a StoreResult, after the control::Stored of the result.
struct ResultStored {
  PutId put = 0;
  // Set if the result did not fit, to the size of the largest write that would have.
  std::optional<std::uint64_t> room_left;
};

struct SendEnded {
  SendTag tag;
  // Errc::no_room if the peer refused an object, Errc::not_found if one was not here,
  // Errc::cancelled after AbortSends, and Errc::unreachable if the peer did not answer.
  std::optional<Error> error;
};

struct ProbeEnded {
  ConnectionId connection = 0;
  control::Probed result;
};

struct Flushed {
  ConnectionId connection = 0;
  // As in control::Synced.
  std::string not_durable_because;
};

}  // namespace input

using Input =
    std::variant<input::Start, input::Tick, input::Connected, input::Disconnected, input::Received,
                 input::LoadChanged, input::SoloOffered, input::Put, input::ResultStored,
                 input::SendEnded, input::ProbeEnded, input::Flushed, input::CheckpointExpected,
                 // From the worker's own notice sources.
                 Notice, control::Withdraw, control::RiskHint, control::SourceHealth,
                 control::MachineIdentified,
                 // From the store. Stored covers every commit, also of a version that it had.
                 control::Stored, control::StoreChanged, control::Unreadable, control::Damaged,
                 // From uploads and downloads, and from the bucket. The agent passes them on.
                 control::BucketHealth, control::SendBusy, control::SendFailed, control::Uploaded,
                 control::Download, control::Verify>;

namespace output {

// Dial the coordinator. Answer, within a bounded time, with Connected or Disconnected.
struct Connect {
  ConnectionId connection = 0;
};

// Close the current connection. What is still queued on it may be lost.
struct Disconnect {};

// Write to the current connection.
struct Transmit {
  control::Envelope envelope;
};

// The outcome of Start. After an error the agent does nothing more.
struct Started {
  std::optional<Error> error;
};

// Reserve, fill and commit the put's object, as a write whose id is its version. Answer with
// ResultStored. A put that is retried is stored again, under a higher version.
struct StoreResult {
  PutId put = 0;
  ObjectInfo object;
};

struct PutEnded {
  PutId put = 0;
  std::optional<Error> error;
};

// Copy the objects to the peer, as a drain whose id is `tag.id`. An object that is refused or
// missing does not stop the others. Answer, within a bounded time, with SendEnded.
struct StartSend {
  SendTag tag;
  Endpoint peer;
  std::vector<ObjectRef> objects;
  // As in control::Send. A bucket's own worker answers with control::Download alone.
  bool to_bucket = false;
  WorkerId receiver = 0;
};

// End every send with this `SendTag::id`, and every download of that Send.
struct AbortSends {
  CommandId id = 0;
};

// Answer with ProbeEnded.
struct StartProbe {
  ConnectionId connection = 0;
  control::Probe probe;
};

// Answer with Flushed once earlier erasures are final, and earlier commits have been stepped.
struct Flush {
  ConnectionId connection = 0;
};

// The fleet's workers have changed, so one may have left something in the bucket.
struct FleetChanged {};

// The worker has begun to leave, and a task with this output has entered the gate for that. The
// host must end it. Comes only if `Start::wants_notice_task`.
struct NoticeBegan {
  WorkerNotice notice;
  std::uint64_t checkpoint_bytes = 0;
};

// The last notice has been withdrawn.
struct NoticeEnded {};

// Ask the running tasks to store what they have, and to end.
struct StopTasks {};

struct Log {
  LogLevel level = LogLevel::info;
  std::string line;
};

// The worker has left the fleet, and its open puts are abandoned. The agent does nothing more.
struct Exit {
  WorkerExit reason = WorkerExit::released;
};

}  // namespace output

using Output =
    std::variant<output::Connect, output::Disconnect, output::Transmit, output::Started,
                 output::StoreResult, output::PutEnded, output::StartSend, output::AbortSends,
                 output::StartProbe, output::Flush, output::Log, output::Exit, output::FleetChanged,
                 // For the application.
                 output::NoticeBegan, output::NoticeEnded, output::StopTasks,
                 // For the store.
                 control::Store, control::Erase, control::Reserve, control::Watch, control::Find,
                 // For uploads and downloads, and for the bucket.
                 control::UseBucket, control::Download, control::Uploaded, control::Verify,
                 control::Tombstone>;

using Outputs = std::vector<Output>;

}  // namespace sluice::worker
