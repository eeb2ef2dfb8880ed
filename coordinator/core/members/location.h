#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "base/vocabulary.h"

namespace sluice::core {

// A worker is suspect unless it is `connected`.
enum class Contact {
  restored,      // this core knows it only from the record of its drain
  joining,       // it returns from an earlier core, or from being given up, and has not resumed
  disconnected,  // it has been connected to this core
  connected,
};

// A place for copies: a worker's memory with its spill disk, or a parking disk.
struct Location {
  WorkerId id = 0;
  std::string name;
  // Its failure domain. If empty, it shares none.
  std::string machine;
  std::uint64_t memory = 0;
  std::uint64_t spill = 0;
  bool parking = false;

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
  // The bytes of the Sends that are in flight to it.
  std::uint64_t incoming = 0;
  // What the plan keeps for leavers, `incoming` included, and the room that it has left over.
  std::uint64_t reserved = 0;
  std::uint64_t spare = 0;

  [[nodiscard]] bool suspect() const { return contact != Contact::connected; }
  [[nodiscard]] bool may_stay() const { return !leaving && !retiring; }
  // Whether a copy here makes its object safe.
  [[nodiscard]] bool stays() const { return may_stay() && !suspect(); }
  [[nodiscard]] std::uint64_t room() const { return limit - std::min(limit, bytes + incoming); }
  [[nodiscard]] std::uint64_t room_in_memory() const { return room() - std::min(room(), spill); }
};

}  // namespace sluice::core
