#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "base/check.h"
#include "sluice/types.h"

namespace sluice::worker {

using SegmentId = std::uint32_t;

// One version of an object, as it lies in a segment. A record never changes once it is written.
//
//   | value | padding | recompute time, if any | key | this class, 16 bytes |
//
// The value comes first so that it is aligned, and the key last so that a lookup mostly reads one
// cache line. A segment is therefore walked backwards. The value is the payload itself or, in an
// indirect record, the address of the block that holds the payload.
class Record {
 public:
  static constexpr std::size_t kLongest = std::size_t{1} << 25U;
  static constexpr std::size_t kMostSegments = std::size_t{1} << 24U;

  [[nodiscard]] static std::size_t length_for(const ObjectInfo& object, std::size_t value_bytes) {
    return padded(value_bytes, object.recompute.has_value(), object.key.size());
  }

  // Completes a record whose value is already at the start of `space`.
  static const Record& write(std::span<std::byte> space, SegmentId segment,
                             const ObjectInfo& object, std::size_t value_bytes, bool is_indirect) {
    SLUICE_CHECK(!object.key.empty() && object.key.size() <= kMaxKeyBytes);
    SLUICE_CHECK(space.size() == length_for(object, value_bytes));
    std::byte* const header = space.last(sizeof(Record)).data();
    std::byte* const key = header - object.key.size();
    std::memcpy(key, object.key.data(), object.key.size());
    if (object.recompute) std::memcpy(key - sizeof(Duration), &*object.recompute, sizeof(Duration));
    return *new (header) Record(segment, object, value_bytes, is_indirect);
  }

  // Fills space that no object has used, so that a walk can step over it.
  static void write_filler(std::span<std::byte> space, SegmentId segment) {
    write(space, segment, {.key = "-"}, space.size() - sizeof(Record) - 1, false);
  }

  [[nodiscard]] static const Record& last_in(std::span<const std::byte> records) {
    return *std::launder(reinterpret_cast<const Record*>(records.last(sizeof(Record)).data()));
  }

  [[nodiscard]] const Record& copy_to(std::span<std::byte> space, SegmentId segment) const {
    std::memcpy(space.data(), value().data(), length() - sizeof(Record));
    auto* const copy = new (space.last(sizeof(Record)).data()) Record(*this);
    copy->segment_ = segment % kMostSegments;
    return *copy;
  }

  [[nodiscard]] std::uint64_t version() const { return version_; }
  [[nodiscard]] SegmentId segment() const { return segment_; }
  [[nodiscard]] bool is_indirect() const { return is_indirect_; }
  [[nodiscard]] std::size_t length() const {
    return padded(value_bytes_, has_recompute_, key_bytes());
  }

  [[nodiscard]] std::string_view key() const {
    return {reinterpret_cast<const char*>(this) - key_bytes(), key_bytes()};
  }

  [[nodiscard]] std::span<const std::byte> value() const {
    return {reinterpret_cast<const std::byte*>(this + 1) - length(), value_bytes_};
  }

  [[nodiscard]] ObjectInfo info(std::uint64_t size) const {
    ObjectInfo object{std::string(key()), version_, size, {}, has_two_copies_ ? 2U : 1U};
    if (has_recompute_) {
      Duration::rep ticks = 0;
      std::memcpy(&ticks, key().data() - sizeof(ticks), sizeof(ticks));
      object.recompute = Duration(ticks);
    }
    return object;
  }

 private:
  static constexpr std::size_t kAlignment = 16;

  Record(SegmentId segment, const ObjectInfo& object, std::size_t value_bytes, bool is_indirect)
      : version_(object.version),
        segment_(segment % kMostSegments),
        value_bytes_(value_bytes % kLongest),
        last_key_byte_((object.key.size() - 1) % kMaxKeyBytes),
        is_indirect_(is_indirect),
        has_recompute_(object.recompute.has_value()),
        has_two_copies_(object.copies > 1) {}

  static std::size_t padded(std::size_t value_bytes, bool has_recompute, std::size_t key_bytes) {
    const std::size_t bytes = value_bytes + (has_recompute ? sizeof(Duration) : 0) + key_bytes;
    return ((bytes + kAlignment - 1) / kAlignment * kAlignment) + sizeof(Record);
  }

  [[nodiscard]] std::size_t key_bytes() const { return std::size_t{last_key_byte_} + 1; }

  std::uint64_t version_;
  std::uint64_t segment_ : 24;
  std::uint64_t value_bytes_ : 25;
  std::uint64_t last_key_byte_ : 12;
  bool is_indirect_ : 1;
  bool has_recompute_ : 1;
  bool has_two_copies_ : 1;
};

static_assert(sizeof(Record) == 16 && kMaxKeyBytes == 1U << 12U);

}  // namespace sluice::worker
