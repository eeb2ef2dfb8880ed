#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>

#include "base/logger.h"
#include "coordinator/server/chronicle.h"
#include "coordinator/server/connections.h"
#include "coordinator/server/core_host.h"
#include "coordinator/server/decision_log.h"
#include "coordinator/server/directory/directory.h"
#include "coordinator/server/directory/writes.h"

namespace sluice::server {

struct Member {
  WorkerId id = 0;
  std::string name;
  Endpoint address;
  ConnectionId connection = 0;
  bool parking = false;
  // Its first incarnation.
  WorkerId process = 0;
  bool leaving = false;
  // Its latest.
  DrainId drain = 0;
  control::Load load;
  // What to do at each Synced that is due, in order.
  std::deque<std::function<void()>> after_sync;
  // Removals that are answered once this parking worker has erased its copy, or is gone.
  std::deque<Caller> removals;
};

// The coordinator's side of its workers: it turns their messages into the core's events, and the
// core's commands into messages, and keeps the directory in step with both.
class Members {
 public:
  Members(const CoordinatorOptions& options, Connections& connections, CoreHost& host,
          Directory& directory, Writes& writes, Chronicle& chronicle);

  // Throws Error if the worker cannot even be put to the core.
  void join(Caller caller, const control::Join& join);
  // Enters what a worker has brought along.
  void restore(ConnectionId connection, const control::Held& held);
  // Takes a message that is no request.
  void receive(Member& member, control::Message message);
  void execute(core::Command command);
  void lose(const Member& member, const std::string& cause);

  // Passes changes of the directory on to the core and the workers.
  void publish(Directory::Changes changes);
  // Answers a removal. A parked copy is erased first, because it would outlive a crash.
  void confirm_removal(Caller caller, const std::vector<WorkerId>& holders);
  void report_usage(WorkerId worker);
  // Answers the EndPut that waits for this write, if one does and the write has ended.
  void settle(const Write& write);

  [[nodiscard]] Member* on(ConnectionId connection);
  [[nodiscard]] const Member& at(WorkerId worker) const { return members_.at(worker); }
  // Throws Errc::not_found.
  [[nodiscard]] const Member& named(const std::string& name) const;
  [[nodiscard]] const std::map<WorkerId, Member>& all() const { return members_; }
  // Changes whenever a worker comes, goes, or begins or ceases to leave.
  [[nodiscard]] std::uint64_t roster() const { return roster_; }
  [[nodiscard]] std::vector<control::FallbackPeer> locate(
      const std::vector<core::Share>& shares) const;
  [[nodiscard]] bool empty() const { return members_.empty(); }

 private:
  void commit_write(WorkerId worker, const ObjectRef& object);
  void commit_copies(WorkerId worker, CommandId send, std::vector<ObjectInfo> objects);
  void note_departure(WorkerId sender);
  void lose_copy(const Member& member, const ObjectRef& object);
  void unpark(const core::Unpark& command);
  void set_state(const core::SetState& command);
  void take_stock(const core::TakeStock& command);
  void list(WorkerId worker, std::vector<ObjectInfo> objects);
  void erase(WorkerId worker, std::vector<ObjectRef> objects);
  void dismiss(WorkerId worker, const control::Message& last_message);
  void forget(WorkerId worker);
  void sync(WorkerId worker, std::function<void()> then);
  void tell(WorkerId worker, const control::Message& message);

  DecisionLog record_;
  Connections& connections_;
  CoreHost& host_;
  Directory& directory_;
  Writes& writes_;
  Chronicle& chronicle_;
  std::uint64_t roster_ = 0;
  std::map<WorkerId, Member> members_;
  std::unordered_map<ConnectionId, Member*> by_connection_;
};

}  // namespace sluice::server
