#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "sluice/types.h"

// The bytes of a segment file, as docs/parking.md describes them. No I/O happens here.
namespace sluice::parking {

// Names a segment's file, and is part of each header's checksum.
using SegmentId = std::uint64_t;

inline constexpr std::size_t kHeaderBytes = 56;
// No record starts beyond this offset, though one may end there.
inline constexpr std::uint64_t kSegmentBytes = std::uint64_t{256} << 20U;

struct Record {
  ObjectInfo object;
  std::uint64_t offset = 0;
  std::uint64_t payload_checksum = 0;

  [[nodiscard]] std::uint64_t payload_offset() const {
    return offset + kHeaderBytes + object.key.size();
  }
};

// Returns the size of an object's record, with its header, key and padding.
[[nodiscard]] std::uint64_t record_bytes(const ObjectInfo& object);

[[nodiscard]] std::uint64_t checksum_of(std::span<const std::byte> bytes);

// The header and the key, which go in front of the payload.
[[nodiscard]] std::vector<std::byte> encode_head(const Record& record, SegmentId segment);

struct Scan {
  std::vector<Record> records;
  // The number of headers that are corrupt, or that describe more bytes than the file has.
  std::uint64_t damaged = 0;
};

// Fills the buffer from an offset. The range lies within the file.
using ReadAt = std::function<void(std::uint64_t, std::span<std::byte>)>;

// Finds every record with an intact header, whatever lies between them. It checks no payload.
[[nodiscard]] Scan scan_segment(SegmentId segment, std::uint64_t file_bytes, const ReadAt& read);
[[nodiscard]] Scan scan_segment(SegmentId segment, std::span<const std::byte> file);

}  // namespace sluice::parking
