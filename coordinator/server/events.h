#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/core/core.h"
#include "coordinator/server/journal/format.h"
#include "transfer/rpc/messages.h"

// What a host tells the Server, and what the Server has the host do.
namespace sluice::server {

// The host numbers control connections from 1, and never uses a number again.
using ConnectionId = std::uint64_t;

namespace input {

// Comes first, and then at the time that the last step has asked for.
struct Tick {};

struct Accepted {
  ConnectionId connection = 0;
};

struct Received {
  ConnectionId connection = 0;
  control::Envelope envelope;
};

struct Closed {
  ConnectionId connection = 0;
  std::string cause;
};

struct PortChecked {
  WorkerId worker = 0;
  ConnectionId closed = 0;
  bool refused = false;
};

struct Committed {
  std::uint64_t commit = 0;
  // If it is not empty, the changes are kept for the next Commit.
  std::string error;
};

}  // namespace input

using Input =
    std::variant<input::Tick, input::Accepted, input::Received, input::Closed, input::PortChecked,
                 input::Committed, core::Launched, core::Terminated, core::MachinesListed>;

namespace output {

struct Transmit {
  ConnectionId connection = 0;
  control::Envelope envelope;
};

// Send what is queued, and close. No Closed need follow.
struct Close {
  ConnectionId connection = 0;
  // For the log, if the peer has misbehaved.
  std::string offence;
};

// Find out whether the address refuses connections, and answer PortChecked with the same two ids.
struct CheckPort {
  WorkerId worker = 0;
  ConnectionId closed = 0;
  Endpoint address;
};

// Change the journal in memory. These are all the changes of one step, and belong together.
struct Record {
  journal::Records changes;
};

// Take every earlier Record to the disk, and answer Committed.
struct Commit {
  std::uint64_t commit = 0;
};

struct Log {
  LogLevel level = LogLevel::info;
  std::string line;
};

}  // namespace output

using Output = std::variant<output::Transmit, output::Close, output::CheckPort, output::Record,
                            output::Commit, output::Log,
                            // For the provider.
                            core::Launch, core::Terminate, core::ListMachines,
                            // For the callbacks of CoordinatorOptions.
                            Decision, DrainReport, LostTasks>;

}  // namespace sluice::server
