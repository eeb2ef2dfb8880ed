#pragma once

#include <functional>
#include <memory>
#include <set>

#include "coordinator/server/events.h"

namespace sluice::server {

struct Options {
  // The server turns on `solo_drains`, `single_copy` and the ledger's `leases` by itself.
  core::Options core;
  // Whether the journal has a disk. Without one, no Commit is asked for.
  bool durable = false;
};

struct Step {
  std::vector<Output> outputs;
  // When to send Tick. It replaces the previous time, and may be `now`.
  TimePoint wake_at;
};

// The whole coordinator as a state machine: sessions, the directory of keys, requests and the core.
// It has no socket, thread, lock or clock, so the same calls always give the same outputs. Its host
// is sluice::Coordinator or a simulation.
class Server {
 public:
  // Returns the journal's records as they are in memory.
  using ReadJournal = std::function<journal::Records()>;

  // Throws Error if an option is not valid, or the journal cannot be understood.
  Server(Options options, ReadJournal read_journal, TimePoint now);
  ~Server();

  // The host carries out the outputs in order, before its next step. If an invariant fails, the
  // server drops all of its state and closes every connection. A moment later it starts again from
  // the journal and the workers, as a restarted process would.
  [[nodiscard]] Step step(Input input, TimePoint now);

  // Null while the server waits to start again.
  [[nodiscard]] const core::Core* core() const;

 private:
  class Impl;

  Options options_;
  ReadJournal read_journal_;
  std::unique_ptr<Impl> impl_;
  std::set<ConnectionId> connections_;
  TimePoint restart_at_;
};

}  // namespace sluice::server
