#include "worker/store/bucket/format.h"

#include <bit>
#include <charconv>
#include <random>

#include <boost/json.hpp>
#include <fmt/core.h>
#include <xxhash.h>

#include "base/vocabulary.h"
#include "sluice/error.h"

namespace sluice::bucket {
namespace {

static_assert(std::endian::native == std::endian::little, "parked objects are little-endian");

constexpr std::uint64_t kFormatVersion = 1;
constexpr std::uint64_t kIndexMagic = 0x54'4d'47'45'53'4c'53'89;   // "\x89SLSEGMT"
constexpr std::uint64_t kErasedMagic = 0x45'53'41'52'45'4c'53'89;  // "\x89SLERASE"
constexpr std::size_t kIdDigits = 16;
constexpr std::uint64_t kLargestObject = std::uint64_t{1} << 50U;

struct Preamble {
  std::uint64_t magic = 0;
  std::uint64_t version = kFormatVersion;
  std::uint64_t checksum = 0;
};

struct EntryHeader {
  std::uint64_t version = 0;
  std::uint64_t size = 0;
  std::int64_t recompute = -1;
  std::uint64_t checksum = 0;
  std::uint32_t copies = 1;
  std::uint32_t key_bytes = 0;
};
static_assert(sizeof(Preamble) == 24 && sizeof(EntryHeader) == 40);

constexpr std::uint64_t kLargestIndex =
    sizeof(Preamble) + kMostSegmentObjects * (sizeof(EntryHeader) + kMaxKeyBytes);

[[noreturn]] void throw_damaged() { throw Error(Errc::corrupt, "it is damaged"); }

void check_version(std::uint64_t version) {
  if (version == kFormatVersion) return;
  throw Error(Errc::protocol,
              fmt::format("it has format {}, which needs a later release of Sluice", version));
}

void append(std::string& bytes, const auto& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string_view take_bytes(std::string_view& bytes, std::size_t count) {
  if (bytes.size() < count) throw_damaged();
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

template <typename Value>
Value take(std::string_view& bytes) {
  Value value;
  take_bytes(bytes, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::uint64_t checksum_with_version(std::string_view content, std::uint64_t version) {
  return XXH3_64bits_withSeed(content.data(), content.size(), version);
}

std::string with_preamble(std::uint64_t magic, const std::string& content) {
  std::string bytes;
  append(bytes, Preamble{magic, kFormatVersion, checksum_with_version(content, kFormatVersion)});
  return bytes + content;
}

std::string_view after_preamble(std::uint64_t magic, std::string_view bytes) {
  const auto preamble = take<Preamble>(bytes);
  if (preamble.magic != magic ||
      preamble.checksum != checksum_with_version(bytes, preamble.version)) {
    throw_damaged();
  }
  check_version(preamble.version);
  return bytes;
}

}  // namespace

std::uint64_t index_bytes(std::span<const IndexEntry> entries) {
  std::uint64_t bytes = sizeof(Preamble);
  for (const IndexEntry& entry : entries) bytes += sizeof(EntryHeader) + entry.object.key.size();
  return bytes;
}

std::string segment_name(std::string_view folder, std::uint64_t id, std::uint64_t index_bytes) {
  return fmt::format("{}{:016x}-{}", folder, id, index_bytes);
}

std::string random_segment_name(std::string_view folder, std::uint64_t index_bytes) {
  return segment_name(folder, random_id(), index_bytes);
}

std::optional<std::uint64_t> index_bytes_of(std::string_view folder, std::string_view name) {
  if (name.size() <= folder.size() + kIdDigits) return {};
  const char* const digits = name.data() + folder.size();
  std::uint64_t id = 0;
  std::uint64_t bytes = 0;
  std::from_chars(digits, digits + kIdDigits, id, 16);
  std::from_chars(digits + kIdDigits + 1, name.data() + name.size(), bytes);
  if (bytes > kLargestIndex || name != segment_name(folder, id, bytes)) return {};
  return bytes;
}

std::string encode_index(std::span<const IndexEntry> entries) {
  std::string content;
  for (const auto& [object, checksum, offset] : entries) {
    append(content, EntryHeader{object.version, object.size,
                                object.recompute ? object.recompute->count() : -1, checksum,
                                object.copies, static_cast<std::uint32_t>(object.key.size())});
    content += object.key;
  }
  return with_preamble(kIndexMagic, content);
}

std::vector<IndexEntry> decode_index(std::string_view bytes) {
  std::vector<IndexEntry> entries;
  std::uint64_t offset = bytes.size();
  for (std::string_view left = after_preamble(kIndexMagic, bytes); !left.empty();) {
    const auto header = take<EntryHeader>(left);
    if (header.key_bytes == 0 || header.key_bytes > kMaxKeyBytes || header.size > kLargestObject ||
        header.recompute < -1 || header.recompute > kLongestDuration.count() ||
        entries.size() == kMostSegmentObjects) {
      throw_damaged();
    }
    ObjectInfo object{.key = std::string(take_bytes(left, header.key_bytes)),
                      .version = header.version,
                      .size = header.size,
                      .copies = header.copies};
    if (header.recompute >= 0) object.recompute = Duration{header.recompute};
    entries.push_back({std::move(object), header.checksum, offset});
    offset += header.size;
  }
  return entries;
}

std::string encode_erased(std::span<const std::uint64_t> positions) {
  std::string content;
  for (const std::uint64_t position : positions) append(content, position);
  return with_preamble(kErasedMagic, content);
}

std::vector<std::uint64_t> decode_erased(std::string_view bytes) {
  std::vector<std::uint64_t> positions;
  for (std::string_view left = after_preamble(kErasedMagic, bytes); !left.empty();) {
    positions.push_back(take<std::uint64_t>(left));
  }
  return positions;
}

std::string digest_of(std::string_view key) {
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string encode_lease(const LeaseRecord& record) {
  boost::json::object tombstones;
  for (const auto& [digest, floor] : record.tombstones) tombstones[digest] = floor;
  return boost::json::serialize(boost::json::object{{"format", kFormatVersion},
                                                    {"owner", record.owner},
                                                    {"challenger", record.challenger},
                                                    {"host", record.host},
                                                    {"tombstones", std::move(tombstones)}});
}

LeaseRecord decode_lease(std::string_view text) try {
  using boost::json::value_to;
  const boost::json::value fields = boost::json::parse(text);
  check_version(value_to<std::uint64_t>(fields.at("format")));
  LeaseRecord record{value_to<std::string>(fields.at("owner")),
                     value_to<std::string>(fields.at("challenger")),
                     value_to<std::string>(fields.at("host"))};
  for (const auto& tombstone : fields.at("tombstones").as_object()) {
    record.tombstones[tombstone.key()] = value_to<std::uint64_t>(tombstone.value());
  }
  return record;
} catch (const Error&) {
  throw;
} catch (const std::exception&) {
  throw_damaged();
}

std::uint64_t random_id() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{}(source);
}

}  // namespace sluice::bucket
