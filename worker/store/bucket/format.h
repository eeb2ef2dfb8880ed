#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/types.h"

// Version 1 of the names and bytes under a prefix. No I/O happens here. Numbers are little-endian.
//
//   sluice-lease                JSON: `format`, the random ids `owner` and `challenger`, the
//                               owner's `host`, and `tombstones`. See lease.h.
//   sluice-objects/ID-N         A segment: an index of N bytes, then its objects' bytes in that
//                               order. ID is 16 random hexadecimal digits.
//   sluice-objects/ID-N.erased  The positions in that index of the erased objects, 8 bytes each.
//   sluice-objects/ID-N.upload  Marks an unfinished upload. Its uploader rewrites it every 3 s.
//   sluice-dask/                The same as sluice-objects/, for Dask.
//
// A segment holds about 8 MiB in up to 4,096 objects, or one larger object. An index and a list of
// erased objects both begin with three numbers of 8 bytes: "\x89SLSEGMT" or "\x89SLERASE", the
// format's version, and the XXH3-64 of the rest of that index or list, seeded with the version. An
// index then has one entry for each object:
//
//   bytes  field
//   8      the object's version
//   8      its size
//   8      its recompute time in nanoseconds, or -1
//   8      XXH3-64 of its bytes
//   4      the number of copies that its writer has asked for
//   4      the length of its key
//          the key
//
// A tombstone maps the XXH3-128 of a key, in hexadecimal, to the version below which that key is
// dead. It is written when a key is removed or overwritten while an upload of it may be under way,
// and is kept for at least ten minutes. The lease holds the latest 10,000.
namespace sluice::bucket {

inline constexpr std::string_view kLeaseName = "sluice-lease";
// Dask's keys mean nothing beyond their scheduler's life, so they are kept apart from the others.
inline constexpr std::string_view kNativeFolder = "sluice-objects/";
inline constexpr std::string_view kDaskFolder = "sluice-dask/";
// Beside a segment: the list of its erased objects, and the marker of its unfinished upload.
inline constexpr std::string_view kErasedSuffix = ".erased";
inline constexpr std::string_view kMarkerSuffix = ".upload";

inline constexpr std::size_t kMostSegmentObjects = 4096;

struct IndexEntry {
  ObjectInfo object;
  std::uint64_t checksum = 0;
  // Derived from the sizes of the earlier objects.
  std::uint64_t offset = 0;
};

// The size of the index of these objects, which does not depend on their checksums.
[[nodiscard]] std::uint64_t index_bytes(std::span<const IndexEntry> entries);

// A segment's name holds the size of its index, so that one request can read that.
[[nodiscard]] std::string segment_name(std::string_view folder, std::uint64_t id,
                                       std::uint64_t index_bytes);
[[nodiscard]] std::string random_segment_name(std::string_view folder, std::uint64_t index_bytes);
// Returns nothing unless `name` is that of a segment in the folder.
[[nodiscard]] std::optional<std::uint64_t> index_bytes_of(std::string_view folder,
                                                          std::string_view name);

// The decoders throw Errc::corrupt for damage, and Errc::protocol for a later version.
[[nodiscard]] std::string encode_index(std::span<const IndexEntry> entries);
[[nodiscard]] std::vector<IndexEntry> decode_index(std::string_view bytes);

// The positions of a segment's erased objects in its index.
[[nodiscard]] std::string encode_erased(std::span<const std::uint64_t> positions);
[[nodiscard]] std::vector<std::uint64_t> decode_erased(std::string_view bytes);

// By the digest of a key, the version below which that key is dead.
using Tombstones = std::map<std::string, std::uint64_t>;
[[nodiscard]] std::string digest_of(std::string_view key);

struct LeaseRecord {
  // Random ids. Without an owner, the prefix is free.
  std::string owner;
  std::string challenger;
  // Tells a person where the owner runs.
  std::string host;
  Tombstones tombstones;

  bool operator==(const LeaseRecord&) const = default;
};

[[nodiscard]] std::string encode_lease(const LeaseRecord& record);
[[nodiscard]] LeaseRecord decode_lease(std::string_view text);

[[nodiscard]] std::uint64_t random_id();

}  // namespace sluice::bucket
