#include "worker/store/receipts.h"

#include <gtest/gtest.h>

namespace sluice::worker {
namespace {

TEST(Receipts, GathersReceiptsByOriginIntoPages) {
  Store store(1'000'000, nullptr);
  Receipts intake(store, [] {});
  const auto arrive = [&](std::uint64_t version, CommandId send) {
    const transfer::Origin origin{transfer::Origin::Kind::drain, send};
    intake.commit({intake.reserve({std::to_string(version), version, 1}, origin).value()}, origin);
  };
  for (std::uint64_t version = 1; version <= control::kPageObjects + 1; ++version) {
    arrive(version, 7);
  }
  arrive(9000, 8);

  const auto receipts = intake.take_receipts();
  ASSERT_EQ(receipts.size(), 3);
  EXPECT_EQ(receipts[0].objects.size(), control::kPageObjects);
  EXPECT_EQ(receipts[1].origin.id, 7);
  EXPECT_EQ(receipts[2].origin.id, 8);
  EXPECT_EQ(receipts[2].objects, (std::vector<ObjectInfo>{{"9000", 9000, 1}}));
  EXPECT_EQ(store.totals().objects, control::kPageObjects + 2);
  EXPECT_TRUE(intake.take_receipts().empty());
}

TEST(Receipts, IssuesNoReceiptForAnObjectThatTheStoreDrops) {
  Store store(10, nullptr);
  Receipts intake(store, [] {});
  const transfer::Origin origin{transfer::Origin::Kind::drain, 7};
  intake.commit({intake.reserve({"a", 1, 10}, origin).value()}, origin);
  transfer::Slot duplicate = intake.reserve({"a", 1, 10}, origin).value();
  store.erase({"a", 1});
  intake.commit({intake.reserve({"b", 2, 10}, origin).value()}, origin);
  ASSERT_EQ(intake.take_receipts().size(), 1);

  intake.commit({std::move(duplicate)}, origin);
  EXPECT_FALSE(store.open({"a", 1}));
  EXPECT_TRUE(intake.take_receipts().empty());
}

}  // namespace
}  // namespace sluice::worker
