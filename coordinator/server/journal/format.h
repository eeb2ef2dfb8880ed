#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

// The journal as bytes, with no I/O. Numbers are little-endian.
//
//   file   "SLUICEJ\n", the version (8 bytes), then entries
//   entry  the body's length (4), the low half of that length's XXH3 (4), the body's XXH3 (8),
//          the body: an Entry of journal.capnp
namespace sluice::journal {

inline constexpr std::uint64_t kVersion = 1;

// What a record describes, and so the schema of its value. A number is never reused. Records of
// kinds that this release does not know are kept as they are.
enum class Kind : std::uint16_t {
  machine = 1,
  fleet_target = 2,
  epoch = 16,
  tombstone = 17,
  drain = 18,
  drain_objects = 19,
  loss = 20,
  loss_objects = 21,
  holdings = 22,
  fleet_holdings = 23,
};

struct Key {
  Kind kind = Kind::machine;
  std::string name;

  auto operator<=>(const Key&) const = default;
};

// One serialised Cap'n Proto message, as `transfer::to_frame` makes it.
using Value = std::vector<std::uint64_t>;

// As a set of changes, an empty value erases its record.
using Records = std::map<Key, Value>;

[[nodiscard]] std::string encode_header();
// The changes of one entry take effect together, or not at all.
[[nodiscard]] std::string encode_entry(const Records& changes);

struct Contents {
  Records records;
  // The length of an unfinished entry at the end, which was left out.
  std::size_t torn_bytes = 0;
};

// Takes any bytes. A write that was cut short is no error. Throws Errc::corrupt for damage before
// the last entry, and Errc::protocol for another kind of file, or a later version.
[[nodiscard]] Contents parse(std::span<const std::byte> file);

}  // namespace sluice::journal
