#include "coordinator/core/objects/known_copies.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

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
    inventory.open(1, TimePoint{10s});
    inventory.open(2, TimePoint{20s});
  }

  [[nodiscard]] LotId only_lot() const { return inventory.stock(1).lots.begin()->first; }

  Inventory inventory;
};

TEST_F(InventoryTest, KeepsOnlyTheNewestVersion) {
  inventory.add(1, {"k", 2, 10});
  EXPECT_FALSE(inventory.add(1, {"k", 1, 20}));
  EXPECT_EQ(inventory.add(2, {"k", 3, 30})->size, 10);
  EXPECT_TRUE(inventory.stock(1).empty());
  EXPECT_FALSE(inventory.settle({"k", 2}));
  EXPECT_EQ(inventory.settle({"k", 3})->sender, 2);
}

TEST_F(InventoryTest, TheHolderWithTheLatestDeadlineSendsAndTheOtherTakesOver) {
  inventory.add(1, {"k", 1, 10});
  inventory.add(2, {"k", 1, 10});
  EXPECT_EQ(inventory.stock(1).bytes, 0);
  EXPECT_FALSE(inventory.stock(1).empty());
  EXPECT_THAT(inventory.close_as_gone(2), IsEmpty());
  EXPECT_THAT(inventory.close_as_gone(1), SizeIs(1));
}

TEST_F(InventoryTest, SavingAnObjectEmptiesAllItsHolders) {
  inventory.add(1, {"k", 1, 10});
  inventory.add(2, {"k", 1, 10});
  inventory.settle({"k", 1});
  EXPECT_THAT(inventory.take_emptied(), UnorderedElementsAre(1, 2));
}

TEST_F(InventoryTest, TakesWhatFitsAndLearnsWhatDoesNot) {
  inventory.add(1, {"small", 1, 70});
  inventory.add(1, {"large", 1, 120});
  Inventory::Batch batch;
  EXPECT_TRUE(inventory.take(1, only_lot(), 7, {1000, 100, 10}, batch));
  EXPECT_THAT(batch.objects, ElementsAre(ObjectRef{"small", 1}));
  EXPECT_FALSE(inventory.take(1, only_lot(), 8, {1000, 100, 10}, batch));
  EXPECT_EQ(inventory.stock(1).lots.at(only_lot()).smallest, 120);

  inventory.put_back(1, 7);
  EXPECT_EQ(inventory.stock(1).lots.at(only_lot()).bytes, 190);
}

}  // namespace
}  // namespace sluice::core
