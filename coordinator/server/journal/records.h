#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/core/commands.h"
#include "coordinator/core/events.h"
#include "coordinator/server/directory/tombstones.h"
#include "coordinator/server/journal/format.h"

// The journal's records as values. Decoding throws Error for what this release cannot read.
namespace sluice::journal {

struct StoredDrain {
  core::DrainRecord record;
  Endpoint address;
  // What the leaver held, if the drain is open.
  std::vector<ObjectInfo> objects;
};

// The totals of one worker.
struct Holdings {
  std::string name;
  // Its objects that the fleet's total counts.
  core::Amount counted;
  // What else its own store has.
  core::Amount unreported;
  bool parks = false;
  // It has not returned after a restart, and `counted` is its loss.
  bool is_lost = false;
};

struct StoredRoster {
  std::map<WorkerId, Holdings> workers;
  // The whole directory with each object once, and what went missing with absent workers.
  std::optional<core::Amount> fleet;
};

// All that a journal says.
struct Decoded {
  std::optional<std::uint64_t> epoch;
  core::Restored ledger;
  std::vector<std::pair<server::Tombstones::Digest, std::uint64_t>> tombstones;
  std::map<DrainId, StoredDrain> drains;
  std::map<DrainId, std::uint64_t> pages_of_objects;
  core::LossesRestored losses;
  StoredRoster roster;
};

[[nodiscard]] Decoded decode(const Records& records);

// What the ended drains have lost, less the versions that have been replaced or removed.
[[nodiscard]] core::LossesRestored losses_of_drains(const std::map<DrainId, StoredDrain>& drains,
                                                    const server::Tombstones& tombstones);

// An empty value erases the record.
struct Record {
  Key key;
  Value value;
};

[[nodiscard]] Record encode(const core::RememberMachine& change);
[[nodiscard]] Record encode(const core::RememberScale& change);
// Without the lost objects, which have pages of their own.
[[nodiscard]] Record encode(const core::DrainRecord& record, const Endpoint& address);
[[nodiscard]] Record encode(const core::ForgetDrain& change);
[[nodiscard]] Record encode(const core::RememberLoss& change);
[[nodiscard]] Record encode(const core::ForgetLoss& change);
[[nodiscard]] Record encode_epoch(std::uint64_t epoch);
[[nodiscard]] Record encode_fleet_holdings(const core::Amount& fleet);
// Each of these erases its record if it has nothing to keep.
[[nodiscard]] Record encode(const core::RememberLostPage& change);
[[nodiscard]] Record encode(WorkerId worker, const Holdings& holdings);
[[nodiscard]] Record encode_tombstone(const server::Tombstones::Digest& key,
                                      std::optional<std::uint64_t> floor);
[[nodiscard]] Record encode_page(DrainId drain, std::uint64_t page,
                                 std::span<const ObjectInfo> objects);

// A drain's record as its leaver keeps it.
[[nodiscard]] std::string to_bytes(const Value& value);
[[nodiscard]] core::DrainRecord drain_from_bytes(const std::string& bytes);

}  // namespace sluice::journal
