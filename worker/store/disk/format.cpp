#include "worker/store/disk/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "base/vocabulary.h"
#include "transfer/net/buffers.h"

namespace sluice::parking {
namespace {

static_assert(std::endian::native == std::endian::little, "parked files are little-endian");

constexpr std::uint64_t kMarker = 0x31'4b'52'41'50'4c'53'89;  // "\x89SLPARK1"
constexpr std::uint64_t kAlignment = sizeof kMarker;
constexpr std::size_t kWindowBytes = std::size_t{64} << 10U;

struct Header {
  std::uint64_t marker = kMarker;
  std::uint64_t checksum = 0;
  std::uint64_t key_bytes = 0;
  std::uint64_t version = 0;
  std::uint64_t size = 0;
  std::int64_t recompute = -1;
  std::uint64_t payload_checksum = 0;
};
static_assert(sizeof(Header) == kHeaderBytes);

// The checksum covers the segment's id and the offset, so that a payload cannot be mistaken for
// records, even if it is a copy of a segment.
std::uint64_t checksum_head(std::span<const std::byte> head, SegmentId segment,
                            std::uint64_t offset) {
  const std::array place{segment, offset};
  return transfer::checksum(
      std::array{transfer::to_buffer(std::span(place)),
                 transfer::to_buffer(head.subspan(offsetof(Header, key_bytes)))});
}

// `bytes` begins with a marker.
std::optional<Record> decode_head(std::span<const std::byte> bytes, SegmentId segment,
                                  std::uint64_t offset, std::uint64_t file_bytes) {
  Header header;
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.key_bytes == 0 ||
      header.key_bytes > std::min(kMaxKeyBytes, bytes.size() - sizeof header)) {
    return std::nullopt;
  }
  const auto head = bytes.first(sizeof header + header.key_bytes);
  if (header.checksum != checksum_head(head, segment, offset) ||
      header.size > file_bytes - offset - head.size() || header.recompute < -1 ||
      header.recompute > kLongestDuration.count()) {
    return std::nullopt;
  }

  Record record{.offset = offset, .payload_checksum = header.payload_checksum};
  record.object = {{reinterpret_cast<const char*>(head.data() + sizeof header), header.key_bytes},
                   header.version,
                   header.size};
  if (header.recompute >= 0) record.object.recompute = Duration{header.recompute};
  return record;
}

}  // namespace

std::uint64_t record_bytes(const ObjectInfo& object) {
  return (kHeaderBytes + object.key.size() + object.size + kAlignment - 1) & ~(kAlignment - 1);
}

std::uint64_t checksum_of(std::span<const std::byte> bytes) {
  return transfer::checksum(std::array{transfer::to_buffer(bytes)});
}

std::vector<std::byte> encode_head(const Record& record, SegmentId segment) {
  const ObjectInfo& object = record.object;
  const Header header{.key_bytes = object.key.size(),
                      .version = object.version,
                      .size = object.size,
                      .recompute = object.recompute ? object.recompute->count() : -1,
                      .payload_checksum = record.payload_checksum};
  std::vector<std::byte> head(sizeof header + object.key.size());
  std::memcpy(head.data(), &header, sizeof header);
  std::ranges::copy(std::as_bytes(std::span(object.key)), head.begin() + sizeof header);
  const std::uint64_t checksum = checksum_head(head, segment, record.offset);
  std::memcpy(head.data() + offsetof(Header, checksum), &checksum, sizeof checksum);
  return head;
}

Scan scan_segment(SegmentId segment, std::uint64_t file_bytes, const ReadAt& read) {
  Scan scan;
  std::vector<std::byte> window;
  std::uint64_t window_offset = 0;
  for (std::uint64_t offset = 0; offset + kAlignment <= std::min(file_bytes, kSegmentBytes);) {
    if (window_offset + window.size() <
        std::min(file_bytes, offset + kHeaderBytes + kMaxKeyBytes)) {
      window_offset = offset;
      window.resize(std::min<std::uint64_t>(kWindowBytes, file_bytes - offset));
      read(offset, window);
    }
    const auto bytes = std::span(window).subspan(offset - window_offset);
    if (std::memcmp(bytes.data(), &kMarker, sizeof kMarker) != 0) {
      offset += kAlignment;
    } else if (auto record = decode_head(bytes, segment, offset, file_bytes)) {
      offset += record_bytes(record->object);
      scan.records.push_back(std::move(*record));
    } else {
      ++scan.damaged;
      offset += kAlignment;
    }
  }
  return scan;
}

Scan scan_segment(SegmentId segment, std::span<const std::byte> file) {
  return scan_segment(segment, file.size(), [&](std::uint64_t offset, std::span<std::byte> into) {
    std::ranges::copy(file.subspan(offset, into.size()), into.begin());
  });
}

}  // namespace sluice::parking
