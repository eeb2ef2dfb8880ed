#include "base/check.h"
#include "tests/fuzz/target.h"
#include "worker/store/disk/format.h"

namespace sluice::fuzz {
namespace {

constexpr parking::SegmentId kSegment = 7;

void scan(std::string_view file) {
  std::uint64_t end = 0;
  for (const auto& record :
       parking::scan_segment(kSegment, std::as_bytes(std::span(file))).records) {
    SLUICE_CHECK(record.offset >= end && record.object.size <= file.size());
    end = record.payload_offset() + record.object.size;
    SLUICE_CHECK(end <= file.size());
  }
}

// No fuzzer guesses a checksum, so the first header gets the right one.
std::string with_valid_checksum(std::string file) {
  std::uint64_t key_bytes = 0;
  if (file.size() < parking::kHeaderBytes) return file;
  std::memcpy(&key_bytes, &file[16], sizeof key_bytes);
  const std::string summed =
      text_of(kSegment) + text_of(0) + file.substr(16, parking::kHeaderBytes - 16 + key_bytes);
  return file.replace(8, 8, text_of(parking::checksum_of(std::as_bytes(std::span(summed)))));
}

}  // namespace

std::vector<std::string> seeds() {
  std::string file;
  for (const ObjectInfo& object : {ObjectInfo{"eight by", 1, 16}, {"key", 2, 5, Duration{3}}}) {
    file += text_of(parking::encode_head({object, file.size()}, kSegment));
    file += std::string(object.size, 'x');
  }
  SLUICE_CHECK(with_valid_checksum(file) == file);
  return {file};
}

void feed(std::string_view input) {
  scan(input);
  scan(with_valid_checksum(std::string(input)));
}

}  // namespace sluice::fuzz
