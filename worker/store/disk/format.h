#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "sluice/types.h"

// Version 1 of a parking folder, as bytes. No I/O happens here. Numbers are little-endian.
//
// The folder is locked with flock. Its file `sluice-parking` holds the line "sluice parking 1".
// Each file `ID.park`, where ID is 16 random hexadecimal digits, is a segment: up to 256 MiB of
// records, or one larger record. A segment must keep its name, since the checksums cover its ID.
//
// A record starts at a multiple of 8:
//
//   offset  bytes  field
//   0       8      "\x89SLPARK1"
//   8       8      XXH3-64 of the ID and the record's offset (8 bytes each), followed by the
//                  record from its byte 16 to the end of the key
//   16      8      the length of the key
//   24      8      the object's version
//   32      8      the size of the payload
//   40      8      the recompute time in nanoseconds, or -1
//   48      8      XXH3-64 of the payload
//   56             the key, then the payload
//
// A header is written only after its payload has been synced, so it always stands for a whole
// object. A reader skips whatever is not an intact header. Erasing a record zeroes its header, and
// punches a hole over the pages that no other record uses. An empty segment is deleted.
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
