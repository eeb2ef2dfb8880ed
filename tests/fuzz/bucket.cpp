#include <xxhash.h>

#include "base/check.h"
#include "tests/fuzz/target.h"
#include "worker/store/bucket/format.h"

namespace sluice::fuzz {
namespace {

constexpr std::size_t kPreambleBytes = 24;

// No fuzzer guesses a checksum.
std::string with_valid_checksum(std::string bytes) {
  if (bytes.size() < kPreambleBytes) return bytes;
  const std::uint64_t checksum =
      XXH3_64bits_withSeed(&bytes[kPreambleBytes], bytes.size() - kPreambleBytes, 1);
  return bytes.replace(kPreambleBytes - sizeof checksum, sizeof checksum, text_of(checksum));
}

}  // namespace

std::vector<std::string> seeds() {
  const std::vector<bucket::IndexEntry> entries{{{"key", 1, 16}}, {{"other", 2, 5, Duration{3}}}};
  SLUICE_CHECK(with_valid_checksum(bucket::encode_index(entries)) == bucket::encode_index(entries));
  return {bucket::encode_index(entries), bucket::encode_erased(std::vector<std::uint64_t>{1, 2}),
          bucket::encode_lease({"owner", "", "host", {{"digest", 1}}}),
          bucket::segment_name(bucket::kNativeFolder, 1, 2)};
}

void feed(std::string_view input) {
  const std::string valid = with_valid_checksum(std::string(input));
  tolerate([&] { SLUICE_CHECK(bucket::encode_index(bucket::decode_index(valid)) == valid); });
  tolerate([&] { SLUICE_CHECK(bucket::encode_erased(bucket::decode_erased(valid)) == valid); });
  tolerate([&] { return bucket::decode_lease(input); });
  tolerate([&] { return bucket::index_bytes_of(bucket::kNativeFolder, input); });
}

}  // namespace sluice::fuzz
