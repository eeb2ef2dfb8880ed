#pragma once

#include <string>

#include "coordinator/server/own_stores.h"

namespace sluice::server {

// Translates between the workers and the core: messages into events, and commands into messages.
class Workers {
 public:
  Workers(Context& context, Sessions& sessions, Directory& directory, Writes& writes,
          Copies& copies, PersistentState& state, BucketRelay& bucket, OwnStores& own_stores,
          Roster& roster)
      : context_(context),
        sessions_(sessions),
        directory_(directory),
        writes_(writes),
        copies_(copies),
        state_(state),
        bucket_(bucket),
        own_stores_(own_stores),
        roster_(roster) {}

  // Tells the core of the journal's drains, and counts on their leavers until they are lost.
  void restore(std::map<DrainId, journal::StoredDrain> drains);
  // Throws Error if the worker cannot even be put to the core.
  void join(Caller caller, const control::Join& join);
  // Takes a message that is no request. Throws Errc::protocol if no worker sends it.
  void receive(Session& session, const control::Message& message);
  void on(const input::PortChecked& event);
  // Takes any command but the ledger's.
  void execute(core::Command command);

 private:
  void resume(Session& session);
  void start(core::Send send);
  void start(const core::Probe& probe);
  void remember(const core::DrainRecord& record);
  void dismiss(WorkerId worker, control::Message last_message);

  Context& context_;
  Sessions& sessions_;
  Directory& directory_;
  Writes& writes_;
  Copies& copies_;
  PersistentState& state_;
  BucketRelay& bucket_;
  OwnStores& own_stores_;
  Roster& roster_;
};

}  // namespace sluice::server
