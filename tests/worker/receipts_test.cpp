#include "worker/store/receipts.h"

#include <gtest/gtest.h>

namespace sluice::worker {
namespace {

TEST(Receipts, GathersReceiptsByOriginIntoPages) {
  Store store(1'000'000, nullptr);
  Receipts receipts(store, [] {});
  const auto arrive = [&](std::uint64_t version, CommandId send) {
    const transfer::Origin origin{transfer::Origin::Kind::drain, send};
    receipts.commit({receipts.reserve({std::to_string(version), version, 1}, origin).value()},
                    origin);
  };
  for (std::uint64_t version = 1; version <= control::kPageObjects + 1; ++version) {
    arrive(version, 7);
  }
  arrive(9000, 8);

  std::vector<control::Stored> pages;
  for (const Report& page : receipts.take_receipts())
    pages.push_back(std::get<control::Stored>(page));
  ASSERT_EQ(pages.size(), 3);
  EXPECT_EQ(pages[0].objects.size(), control::kPageObjects);
  EXPECT_EQ(pages[1].origin.id, 7);
  EXPECT_EQ(pages[2].origin.id, 8);
  EXPECT_EQ(pages[2].objects, (std::vector<ObjectInfo>{{"9000", 9000, 1}}));
  EXPECT_EQ(store.totals().objects, control::kPageObjects + 2);
  EXPECT_TRUE(receipts.take_receipts().empty());
}

TEST(Receipts, IssuesNoReceiptForAnObjectThatTheStoreDrops) {
  Store store(10, nullptr);
  Receipts receipts(store, [] {});
  const transfer::Origin origin{transfer::Origin::Kind::drain, 7};
  receipts.commit({receipts.reserve({"a", 1, 10}, origin).value()}, origin);
  transfer::Slot duplicate = receipts.reserve({"a", 1, 10}, origin).value();
  store.erase({"a", 1});
  receipts.commit({receipts.reserve({"b", 2, 10}, origin).value()}, origin);
  ASSERT_EQ(receipts.take_receipts().size(), 1);

  receipts.commit({std::move(duplicate)}, origin);
  EXPECT_FALSE(store.open({"a", 1}));
  EXPECT_TRUE(receipts.take_receipts().empty());
}

}  // namespace
}  // namespace sluice::worker
