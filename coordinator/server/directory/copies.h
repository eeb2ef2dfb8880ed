#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "coordinator/server/bucket_relay.h"
#include "coordinator/server/directory/directory.h"
#include "coordinator/server/directory/writes.h"
#include "coordinator/server/journal/persistent_state.h"
#include "coordinator/server/roster.h"

namespace sluice::server {

// Keeps the directory true to what workers report, and passes its changes on to the core, the
// workers and the journal.
class Copies {
 public:
  Copies(Context& context, Sessions& sessions, Directory& directory, Writes& writes,
         PersistentState& state, BucketRelay& bucket, Roster& roster)
      : context_(context),
        sessions_(sessions),
        directory_(directory),
        writes_(writes),
        state_(state),
        bucket_(bucket),
        roster_(roster) {}

  void on_stored(WorkerId worker, const control::Stored& stored);
  // Returns false if the worker is erasing some of the objects, which then do not count. `send`
  // is the Send that has brought them, if any.
  bool on_held(WorkerId worker, const std::vector<ObjectInfo>& objects, CommandId send = 0);
  void on_damaged(const Session& session, const ObjectRef& object);
  // A returning worker has reported all that it holds.
  void end_recount(WorkerId worker);
  void execute(const core::ListObjects& command);
  void execute(const core::DropCopies& command);
  // `unreported` is what has gone with the worker, beyond what the directory knows.
  void forget(WorkerId worker, const std::string& name, ObjectStore::Totals unreported);

  // Call it after every change to the directory.
  void publish();
  void report_usage(WorkerId worker);
  // Answers the EndPut that waits for this write, if one does and the write has ended.
  void answer_if_ended(const Write& write);
  // Forgets the write. If only some of its workers have stored an item, they erase it.
  void end_write(const Write& write);
  // Gives up the puts that the connection has left open.
  void abandon_writes(ConnectionId writer);

 private:
  // The writes of which one message has completed items, by version, and whether the bucket has to
  // confirm any of those.
  using Committed = std::map<std::uint64_t, bool>;

  // Returns false if the object is in no write that is under way to this worker.
  bool commit_write(WorkerId worker, const ObjectInfo& object, Committed& committed);
  // Returns whether it was the object's last copy.
  bool drop(const ObjectRef& object, WorkerId worker, const char* cause_if_lost);
  void announce(const Committed& committed);
  // The worker has stored these objects, but their writer has given up.
  void on_given_up(const Session& session, const std::vector<ObjectInfo>& objects);
  void end_after_bucket(std::uint64_t version, const std::string& error);
  void erase(Session& session, const std::vector<ObjectRef>& objects);
  void erase_live_versions(WorkerId worker, std::vector<ObjectRef> objects);

  Context& context_;
  Sessions& sessions_;
  Directory& directory_;
  Writes& writes_;
  PersistentState& state_;
  BucketRelay& bucket_;
  Roster& roster_;
  // By worker, the live versions whose erasure it has not confirmed yet.
  std::unordered_map<WorkerId, std::unordered_multiset<ObjectRef>> erasing_;
};

}  // namespace sluice::server
