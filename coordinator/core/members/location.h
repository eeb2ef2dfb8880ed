#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "base/machine_id.h"
#include "base/vocabulary.h"

namespace sluice::core {

// A worker is suspect unless it is `connected`.
enum class Contact {
  restored,      // this core knows it only from the record of its drain
  joining,       // it returns from an earlier core, or from being given up, and has not resumed
  disconnected,  // it has been connected to this core
  connected,
};

// A place for copies: a worker's memory with its spill disk, a parking disk or a bucket.
struct Location {
  WorkerId id = 0;
  std::string name;
  // Its failure domains. If one is empty, it shares none of that kind.
  std::string machine;
  std::string zone;
  std::string address;
  std::uint64_t memory = 0;
  std::uint64_t spill = 0;
  bool parking = false;
  // The URL, if it is a bucket.
  std::string bucket;
  bool has_own_store = false;
  // It listens for notices, so its machine may be taken away.
  bool spot = false;
  bool at_risk = false;

  Contact contact = Contact::connected;
  bool leaving = false;
  bool retiring = false;
  // A worker on its machine has drained alone, maybe for a notice that nobody else has heard.
  bool may_have_missed_notice = false;
  // Of the leavers that hold an object, the one with the highest rank sends it. A worker that
  // stays has the time at which its drain was cancelled, so that it keeps its objects.
  TimePoint rank;
  // A leaver's objects move on from their early copies to the workers that have joined after this:
  // since its notice, or once it has a replacement, that one and later ones.
  TimePoint new_after;
  // Long ago for a returning worker, which is not newly booted.
  TimePoint joined_at;

  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  // What it can hold at present: memory and spill, or less if other things take their place.
  std::uint64_t limit = 0;
  // The bytes of the Sends that are in flight to it, and the part of them that is spare copies.
  std::uint64_t incoming = 0;
  std::uint64_t incoming_spares = 0;
  // What the plan keeps for leavers, their bytes in flight included, and the room that it has left.
  std::uint64_t reserved = 0;
  std::uint64_t unreserved = 0;
  // What the plan has yet to send here, in time or not. Spare copies give way to it.
  std::uint64_t planned = 0;

  [[nodiscard]] bool is_bucket() const { return !bucket.empty(); }
  [[nodiscard]] bool suspect() const { return contact != Contact::connected; }
  [[nodiscard]] bool may_stay() const { return !leaving && !retiring; }
  // Whether a copy here makes its object safe.
  [[nodiscard]] bool stays() const { return may_stay() && !suspect(); }
  [[nodiscard]] std::uint64_t room() const { return limit - std::min(limit, bytes + incoming); }
  [[nodiscard]] std::uint64_t room_in_memory() const { return room() - std::min(room(), spill); }
  // What it holds, and what leavers may add.
  [[nodiscard]] std::uint64_t load() const {
    return bytes + std::max(reserved, incoming - incoming_spares) + incoming_spares;
  }

  [[nodiscard]] bool shares_machine_with(const Location& other) const {
    if (!machine.empty() && !other.machine.empty()) return is_same_machine(machine, other.machine);
    return id == other.id || (!address.empty() && address == other.address);
  }
  // How likely it is to go together with `other`. A spare copy prefers the least.
  [[nodiscard]] auto risk_beside(const Location& other) const {
    return std::tuple(spot, at_risk, !zone.empty() && zone == other.zone);
  }
};

}  // namespace sluice::core
