#include "coordinator/server/directory/directory.h"

#include <random>

#include <gmock/gmock.h>

namespace sluice::server {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Copy = Directory::Copy;

constexpr WorkerId kA = 1;
constexpr WorkerId kB = 2;
constexpr WorkerId kC = 3;
const ObjectInfo kInfo{"k", 10, 100};
const ObjectRef kRef{"k", 10};

// Starts with one object on A.
class DirectoryTest : public testing::Test {
 protected:
  DirectoryTest() {
    for (const WorkerId worker : {kA, kB, kC}) directory.add_worker(worker);
    directory.write(kInfo, kA, fresh());
  }

  Directory::Changes& fresh() { return changes = {}; }

  void drain_to_b() {
    directory.set_leaving(kA, true, fresh());
    ASSERT_EQ(directory.add_copy(kRef, kB, fresh()), Copy::saved);
  }

  Directory directory;
  Directory::Changes changes;
};

TEST_F(DirectoryTest, TheHigherVersionWinsInEitherOrder) {
  directory.write({"k", 12, 5}, kB, fresh());
  EXPECT_THAT(changes.obsolete[kA], ElementsAre(kRef));
  directory.write({"k", 11, 7}, kC, fresh());
  EXPECT_THAT(changes.obsolete[kC], ElementsAre(ObjectRef{"k", 11}));
  EXPECT_THAT(directory.find("k")->holders, ElementsAre(kB));
  EXPECT_EQ(directory.totals(kA).bytes, 0);
  EXPECT_EQ(directory.totals(kB).bytes, 5);
}

TEST_F(DirectoryTest, ALeaverStaysAHolderBehindItsReceiver) {
  drain_to_b();
  EXPECT_THAT(directory.find("k")->holders, ElementsAre(kB, kA));
  EXPECT_THAT(directory.unique_on(kA), IsEmpty());
  EXPECT_EQ(directory.remove_worker(kA, fresh()), 0);
}

TEST_F(DirectoryTest, AnObjectIsUniqueAgainWhenItsReceiverDies) {
  drain_to_b();
  EXPECT_EQ(directory.remove_worker(kB, fresh()), 0);
  EXPECT_THAT(changes.unique[kA], ElementsAre(kInfo));
}

TEST_F(DirectoryTest, AnObjectIsUniqueAgainWhenItsReceiverIsNoticed) {
  drain_to_b();
  directory.set_leaving(kB, true, fresh());
  EXPECT_THAT(changes.unique[kA], ElementsAre(kInfo));
  EXPECT_THAT(directory.unique_on(kB), ElementsAre(kInfo));

  directory.set_leaving(kB, false, fresh());
  EXPECT_THAT(changes.dropped, ElementsAre(kRef));
}

TEST_F(DirectoryTest, ALateCopyDoesNotBringBackARemovedKey) {
  directory.set_leaving(kA, true, fresh());
  EXPECT_TRUE(directory.remove("k", fresh()));
  EXPECT_THAT(changes.dropped, ElementsAre(kRef));
  EXPECT_EQ(directory.add_copy(kRef, kB, fresh()), Copy::needless);
  EXPECT_THAT(changes.obsolete[kB], ElementsAre(kRef));
  EXPECT_FALSE(directory.find("k"));
}

TEST_F(DirectoryTest, ASecondStayingCopyIsErased) {
  drain_to_b();
  EXPECT_EQ(directory.add_copy(kRef, kB, fresh()), Copy::saved);
  EXPECT_EQ(directory.totals(kB).objects, 1);
  EXPECT_EQ(directory.add_copy(kRef, kC, fresh()), Copy::needless);
  EXPECT_THAT(changes.spare[kC], ElementsAre(kRef));
}

TEST_F(DirectoryTest, ACopyThatCrossesItsOwnErasureDoesNotCount) {
  drain_to_b();
  directory.set_leaving(kA, false, fresh());
  EXPECT_THAT(changes.spare[kB], ElementsAre(kRef));

  directory.set_leaving(kA, true, fresh());
  EXPECT_EQ(directory.add_copy(kRef, kB, fresh()), Copy::erased);
  EXPECT_THAT(directory.unique_on(kA), ElementsAre(kInfo));

  directory.spare_erased(kB, {kRef, kRef});
  EXPECT_EQ(directory.add_copy(kRef, kB, fresh()), Copy::saved);
}

TEST_F(DirectoryTest, RemembersALostKeyUntilItIsWrittenAgain) {
  EXPECT_EQ(directory.remove_worker(kA, fresh()), 1);
  EXPECT_TRUE(directory.was_lost("k"));
  EXPECT_FALSE(directory.was_lost("other"));
  directory.write({"k", 11, 1}, kB, fresh());
  EXPECT_FALSE(directory.was_lost("k"));
}

TEST_F(DirectoryTest, AParkedObjectGoesBackToMemory) {
  constexpr WorkerId kDisk = 4;
  directory.add_worker(kDisk, true);
  directory.set_leaving(kA, true, fresh());
  ASSERT_EQ(directory.add_copy(kRef, kDisk, fresh()), Copy::saved);
  EXPECT_THAT(directory.unique_on(kA), IsEmpty());
  EXPECT_THAT(directory.unique_on(kDisk), ElementsAre(kInfo));
  directory.unpark(kRef, fresh());
  EXPECT_THAT(changes.spare, IsEmpty());

  ASSERT_EQ(directory.add_copy(kRef, kB, fresh()), Copy::saved);
  directory.unpark(kRef, fresh());
  EXPECT_THAT(changes.spare[kDisk], ElementsAre(kRef));
  EXPECT_THAT(directory.find("k")->holders, ElementsAre(kB, kA));
}

TEST_F(DirectoryTest, AReturningWorkerRestoresOnlyWhatStillCounts) {
  directory.remove_worker(kA, fresh());
  EXPECT_EQ(directory.restore(kInfo, kB, fresh()), Copy::saved);

  directory.remove_worker(kB, fresh());
  directory.write({"k", 11, 1}, kC, fresh());
  directory.remove_worker(kC, fresh());
  directory.add_worker(kA);
  EXPECT_EQ(directory.restore(kInfo, kA, fresh()), Copy::needless);

  EXPECT_TRUE(directory.remove("k", fresh(), 12));
  EXPECT_EQ(directory.restore({"k", 11, 1}, kA, fresh()), Copy::needless);
  EXPECT_THAT(changes.obsolete[kA], ElementsAre(ObjectRef{"k", 11}));
}

TEST_F(DirectoryTest, TotalsMatchTheListingAfterRandomChanges) {
  std::mt19937 random(1);
  for (std::uint64_t version = 11; version < 3000; ++version) {
    const std::string key = std::to_string(random() % 40);
    const WorkerId worker = 1 + random() % 3;
    const auto action = random() % 100;
    if (action < 40) {
      directory.write({key, version, random() % 50}, worker, fresh());
    } else if (action < 50) {
      directory.remove(key, fresh());
    } else if (action < 60) {
      directory.set_leaving(worker, random() % 2 == 0, fresh());
    } else if (action < 61) {
      directory.remove_worker(worker, fresh());
      directory.add_worker(worker);
    } else if (const auto record = directory.find(key)) {
      directory.add_copy({key, record->object.version}, worker, fresh());
    }

    Directory::Totals expected;
    for (const auto& record : directory.list("", 100)) {
      ASSERT_THAT(record.holders, testing::Not(IsEmpty()));
      const auto copies = static_cast<std::uint64_t>(std::ranges::count(record.holders, worker));
      expected.objects += copies;
      expected.bytes += copies * record.object.size;
    }
    ASSERT_EQ(directory.totals(worker).objects, expected.objects);
    ASSERT_EQ(directory.totals(worker).bytes, expected.bytes);
  }
}

}  // namespace
}  // namespace sluice::server
