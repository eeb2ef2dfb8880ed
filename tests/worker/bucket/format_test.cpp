#include "worker/store/bucket/format.h"

#include <fcntl.h>

#include "base/file.h"
#include "tests/support/failure.h"

namespace sluice::bucket {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSampleSegment = "sluice-objects/0123456789abcdef-203";

std::string sample(const std::string& name) {
  return File(SAMPLES "/version-1/" + name, O_RDONLY).read_all();
}

std::string sample_index() {
  return sample(kSampleSegment).substr(0, index_bytes_of(kNativeFolder, kSampleSegment).value());
}

TEST(BucketFormat, Version1IsReadAndWrittenAsBefore) {
  const std::vector<IndexEntry> entries = decode_index(sample_index());
  ASSERT_EQ(entries.size(), 4);
  EXPECT_EQ(entries[2].object, (ObjectInfo{"kept", 13, 12, 3s, 2}));
  EXPECT_EQ(sample(kSampleSegment).substr(entries[2].offset, 12), "parked bytes");
  EXPECT_EQ(encode_index(entries), sample_index());
  EXPECT_EQ(index_bytes(entries), sample_index().size());

  const std::string erased = sample(kSampleSegment + std::string(kErasedSuffix));
  EXPECT_THAT(decode_erased(erased), testing::ElementsAre(0));
  EXPECT_EQ(encode_erased(decode_erased(erased)), erased);

  const std::string lease = sample(std::string(kLeaseName));
  EXPECT_EQ(decode_lease(lease).tombstones, (Tombstones{{digest_of("dead"), 15}}));
  EXPECT_EQ(encode_lease(decode_lease(lease)), lease);
}

TEST(BucketFormat, EveryByteOfAnIndexIsChecked) {
  const std::string index = sample_index();
  for (std::size_t at = 0; at < index.size(); ++at) {
    std::string changed = index;
    changed[at] ^= 1;
    EXPECT_FAILS_WITH(decode_index(changed), "damaged");
    EXPECT_FAILS_WITH(decode_index(index.substr(0, at)), "damaged");
  }
}

TEST(BucketFormat, ALaterVersionIsNamed) {
  EXPECT_FAILS_WITH(decode_lease(R"({"format": 2})"), "format 2, which needs a later release");
  EXPECT_FAILS_WITH(decode_lease("notes"), "damaged");
}

TEST(BucketFormat, OtherFilesAreNoSegments) {
  EXPECT_EQ(index_bytes_of(kDaskFolder, random_segment_name(kDaskFolder, 70)), 70);
  for (const char* name :
       {"", "sluice-objects/", "sluice-objects/mine", "sluice-dask/0123456789abcdef-203",
        "sluice-objects/0123456789abcdef-203.erased", "sluice-objects/0123456789abcdef-",
        "sluice-objects/0123456789abcdef-99999999999"}) {
    EXPECT_EQ(index_bytes_of(kNativeFolder, name), std::nullopt) << name;
  }
}

}  // namespace
}  // namespace sluice::bucket
