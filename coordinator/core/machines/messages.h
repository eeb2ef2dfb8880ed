#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/overloaded.h"
#include "base/vocabulary.h"
#include "sluice/fleet.h"

// The ledger's share of the core's options, events and commands.
namespace sluice::core {

struct LedgerOptions {
  FleetOptions fleet;
  // The host sends Heard, and silent workers are given up. Otherwise only WorkerLost removes one.
  bool leases = false;
  // The host carries out ListMachines and Terminate,
  bool has_provider = false;
  // and Launch too. Without it, something else sizes the fleet.
  bool scales = false;
  // A machine that is not listed is gone, although its workers' leases still run. For hosts that
  // hear of workers only at second hand.
  bool trusts_listing = false;
  // Begins every launch token. No two runs may have the same.
  std::string token_prefix;
};

// The journal stores these numbers. A machine is in each state until:
//
//   requested    the provider answers with an id
//   booting      a worker joins with that id as its machine id, or as its name if it has none
//   running      all of its workers have notice, or the last one is lost
//   leaving      its last worker is released or lost
//   terminating  a listing no longer shows it
enum class MachineState : std::uint16_t { requested, booting, running, leaving, terminating, gone };

// What must be known of a machine after a restart.
struct MachineRecord {
  // Empty unless the machine is Sluice's to end.
  std::string token;
  // The provider's id, in its latest spelling. Empty until a launch is answered.
  std::string id;
  std::string pool;
  MachineState state = MachineState::requested;
  // Such as "launched to replace i-1".
  std::string origin;

  bool operator==(const MachineRecord&) const = default;
};

// Events.

// What an earlier run asked its host to remember. It comes before any other event.
struct Restored {
  std::vector<MachineRecord> machines;
  std::optional<std::uint32_t> scale;
};

struct Scaled {
  std::uint32_t machines = 0;
};

// Every task that runs or waits, from one snapshot. It is never added to the workers' Usage, which
// may count the same tasks at another moment.
struct Demanded {
  std::uint32_t tasks = 0;
  std::uint32_t tasks_per_machine = 1;
};

// The machine is Sluice's to end, although something else launched it.
struct Adopted {
  std::string machine;
};

// Answers a Launch. With neither a machine nor an error, the provider has refused and made nothing.
// After an error, it may have made a machine or not.
struct Launched {
  std::string token;
  std::string machine;
  std::string error;
  // The error is only that the provider gets too many calls, whatever their pools.
  bool is_throttled = false;
};

// Answers a Terminate. Only a listing proves that the machine is gone.
struct Terminated {
  std::string machine;
  std::string error;
};

struct ListedMachine {
  std::string id;
  // The token that it was launched with, if the provider tells.
  std::string token;
};

// Answers a ListMachines.
struct MachinesListed {
  CommandId id = 0;
  std::vector<ListedMachine> machines;
  std::string error;
};

// Commands.

// Start one machine, once every earlier Remember is durable. A repeated token means the same one.
struct Launch {
  std::string token;
  std::string pool;
};

struct Terminate {
  std::string machine;
};

struct ListMachines {
  CommandId id = 0;
};

// Keep this for Restored, in place of the record with the same token. Without one, forget that.
struct RememberMachine {
  std::string token;
  std::optional<MachineRecord> record;
};

struct RememberScale {
  std::uint32_t machines = 0;
};

// Tell the scheduler.
struct ReportTasks {
  WorkerId worker = 0;
  LostTasks tasks;
};

template <typename T>
concept LedgerEvent =
    OneOf<T, Restored, Scaled, Demanded, Adopted, Launched, Terminated, MachinesListed>;

// A host without a provider gets only ReportTasks, and may ignore it.
template <typename T>
concept LedgerCommand =
    OneOf<T, Launch, Terminate, ListMachines, RememberMachine, RememberScale, ReportTasks>;

}  // namespace sluice::core
