#include "worker/store/bucket/index.h"

#include <gmock/gmock.h>

namespace sluice::bucket {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;
using testing::SizeIs;

const std::vector<IndexEntry> kTwo{{{"a", 1, 10}, 7, 100}, {{"b", 2, 10}, 8, 110}};

TEST(BucketIndex, ASegmentIsDeletedWithItsLastObject) {
  Index index;
  index.add("s", kTwo, {});
  EXPECT_THAT(index.take_changes(), IsEmpty());
  EXPECT_FALSE(index.erase({"b", 1}));
  EXPECT_TRUE(index.erase({"a", 1}));
  EXPECT_THAT(index.take_changes(), ElementsAre(FieldsAre("s", false, ElementsAre(0), true)));
  EXPECT_EQ(index.find({"b", 2})->offset, 110);
  index.erase({"b", 2});
  EXPECT_THAT(index.take_changes(), ElementsAre(FieldsAre("s", true, SizeIs(2), true)));
}

TEST(BucketIndex, ASecondUploadCountsButIsNotKept) {
  Index index;
  index.add("first", kTwo, {});
  index.add("second", kTwo, {});
  EXPECT_THAT(index.parked_of("second"), SizeIs(2));
  EXPECT_THAT(index.take_changes(), ElementsAre(FieldsAre("second", true, SizeIs(2), false)));
  EXPECT_THAT(index.forget("second"), IsEmpty());
  EXPECT_EQ(index.find({"a", 1})->segment, "first");
}

TEST(BucketIndex, AnErasedVersionCanBeParkedAgain) {
  Index index;
  index.add("first", kTwo, std::vector<std::uint64_t>{0});
  index.add("second", {kTwo[0]}, {});
  EXPECT_THAT(index.forget("first"), ElementsAre(ObjectRef{"b", 2}));
  EXPECT_EQ(index.find({"a", 1})->segment, "second");
}

TEST(BucketIndex, ATombstoneHidesOnlyOlderVersionsAndOnlyForAWhile) {
  Index index;
  index.add_tombstone(digest_of("a"), 2, TimePoint{});
  index.add_tombstone(digest_of("b"), 2, TimePoint{});
  index.add("s", kTwo, {});
  EXPECT_THAT(index.list(), ElementsAre(kTwo[1].object));
  EXPECT_FALSE(index.forget_tombstones_before(TimePoint{}));
  EXPECT_TRUE(index.forget_tombstones_before(TimePoint{Duration{1}}));
  EXPECT_THAT(index.tombstones(), IsEmpty());
}

TEST(BucketIndex, TombstonesAreBounded) {
  Index index;
  for (std::size_t n = 0; n <= Index::kMostTombstones; ++n) {
    index.add_tombstone(std::to_string(n), n + 1, TimePoint{});
  }
  EXPECT_THAT(index.tombstones(), SizeIs(Index::kMostTombstones));
  EXPECT_FALSE(index.tombstones().contains("0"));
}

}  // namespace
}  // namespace sluice::bucket
