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

// The names and bytes under a prefix, as docs/bucket.md describes them. No I/O happens here.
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
