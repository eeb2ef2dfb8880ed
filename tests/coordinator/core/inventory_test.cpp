#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "coordinator/core/objects/known_copies.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

class InventoryTest : public ::testing::Test {
 protected:
  void SetUp() override {
    copies.open(1, TimePoint{10s});
    copies.open(2, TimePoint{20s});
  }

  [[nodiscard]] GroupId only_lot() const { return copies.stock(1).groups.begin()->first; }

  KnownCopies copies;
};

TEST_F(InventoryTest, KeepsOnlyTheNewestVersion) {
  copies.add(1, {"k", 2, 10});
  EXPECT_FALSE(copies.add(1, {"k", 1, 20}));
  EXPECT_EQ(copies.add(2, {"k", 3, 30})->size, 10);
  EXPECT_TRUE(copies.stock(1).empty());
  EXPECT_FALSE(copies.settle({"k", 2}));
  EXPECT_EQ(copies.settle({"k", 3})->sender, 2);
}

TEST_F(InventoryTest, TheHolderWithTheLatestDeadlineSendsAndTheOtherTakesOver) {
  copies.add(1, {"k", 1, 10});
  copies.add(2, {"k", 1, 10});
  EXPECT_EQ(copies.stock(1).bytes, 0);
  EXPECT_FALSE(copies.stock(1).empty());
  EXPECT_THAT(copies.close_as_gone(2), IsEmpty());
  EXPECT_THAT(copies.close_as_gone(1), SizeIs(1));
}

TEST_F(InventoryTest, SavingAnObjectEmptiesAllItsHolders) {
  copies.add(1, {"k", 1, 10});
  copies.add(2, {"k", 1, 10});
  copies.settle({"k", 1});
  EXPECT_THAT(copies.take_emptied(), UnorderedElementsAre(1, 2));
}

TEST_F(InventoryTest, TakesWhatFitsAndLearnsWhatDoesNot) {
  copies.add(1, {"small", 1, 70});
  copies.add(1, {"large", 1, 120});
  KnownCopies::Batch batch;
  EXPECT_TRUE(copies.take(1, only_lot(), 7, {1000, 100, 10}, batch));
  EXPECT_THAT(batch.objects, ElementsAre(ObjectRef{"small", 1}));
  EXPECT_FALSE(copies.take(1, only_lot(), 8, {1000, 100, 10}, batch));
  EXPECT_EQ(copies.stock(1).groups.at(only_lot()).smallest, 120);

  copies.put_back(1, 7);
  EXPECT_EQ(copies.stock(1).groups.at(only_lot()).bytes, 190);
}

}  // namespace
}  // namespace sluice::core
