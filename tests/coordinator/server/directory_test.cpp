#include "coordinator/server/directory/directory.h"

#include <random>

#include <gmock/gmock.h>

namespace sluice::server {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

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
    directory.add(kInfo, kA);
  }

  std::vector<ObjectRef> obsolete_on(WorkerId worker) {
    return directory.take_changes().obsolete[worker];
  }

  // The holders in each report since the last call.
  std::vector<std::vector<WorkerId>> reported() {
    std::vector<std::vector<WorkerId>> holders;
    for (const auto& report : directory.take_changes().reports) holders.push_back(report.holders);
    return holders;
  }

  Tombstones tombstones;
  std::set<std::string> lost;
  Directory directory{tombstones, [this](const std::string& key) { return lost.contains(key); }};
};

TEST_F(DirectoryTest, TheHigherVersionWinsInEitherOrder) {
  directory.add({"k", 12, 5}, kB);
  EXPECT_THAT(obsolete_on(kA), ElementsAre(kRef));
  directory.add({"k", 11, 7}, kC);
  EXPECT_THAT(obsolete_on(kC), ElementsAre(ObjectRef{"k", 11}));
  EXPECT_THAT(directory.find("k")->holders, ElementsAre(kB));
  EXPECT_EQ(directory.totals(kA).bytes, 0);
  EXPECT_EQ(directory.totals(kB).bytes, 5);
}

TEST_F(DirectoryTest, AnObjectOutlivesEitherOfTwoHolders) {
  for (const WorkerId gone : {kB, kA}) {
    directory.add(kInfo, kB);
    EXPECT_THAT(directory.find("k")->holders, ElementsAre(kA, kB));
    EXPECT_EQ(directory.remove_worker(gone).size(), 0);
    EXPECT_THAT(directory.find("k")->holders, ElementsAre(gone == kA ? kB : kA));
    directory.add_worker(gone);
  }
}

TEST_F(DirectoryTest, ASoleCopyIsReportedOnlyWhileItsHolderIsListed) {
  EXPECT_THAT(reported(), IsEmpty());
  directory.set_listed(kA, true);
  EXPECT_THAT(reported(), ElementsAre(ElementsAre(kA)));
  directory.add({"new", 11, 1}, kA);
  EXPECT_THAT(reported(), ElementsAre(ElementsAre(kA)));
  directory.set_listed(kA, false);
  directory.add({"newer", 12, 1}, kA);
  EXPECT_THAT(reported(), IsEmpty());
}

TEST_F(DirectoryTest, ASecondCopyIsCountedAndReportedOnceAndSoIsItsEnd) {
  directory.add(kInfo, kB);
  directory.add(kInfo, kB);
  EXPECT_EQ(directory.totals(kB).objects, 1);
  EXPECT_THAT(reported(), ElementsAre(ElementsAre(kA, kB)));
  EXPECT_FALSE(directory.drop(kRef, kA));
  EXPECT_THAT(reported(), ElementsAre(ElementsAre(kB)));
  EXPECT_TRUE(directory.drop(kRef, kB));
}

TEST_F(DirectoryTest, ALateCopyDoesNotBringBackARemovedKey) {
  directory.set_listed(kA, true);
  EXPECT_TRUE(directory.remove("k", 11));
  EXPECT_THAT(reported(), ElementsAre(ElementsAre(kA), IsEmpty()));
  EXPECT_FALSE(directory.add(kInfo, kB));
  EXPECT_THAT(obsolete_on(kB), ElementsAre(kRef));
  EXPECT_FALSE(directory.find("k"));
}

TEST_F(DirectoryTest, TellsOfALostKeyThatIsWrittenAgain) {
  EXPECT_THAT(directory.remove_worker(kA), ElementsAre(testing::Field(&ObjectInfo::key, "k")));
  EXPECT_EQ(directory.totals().bytes, 0);
  lost = {"k"};
  directory.add({"k", 11, 1}, kB);
  directory.add({"other", 12, 2}, kB);
  EXPECT_THAT(directory.take_changes().no_longer_lost, ElementsAre("k"));
  EXPECT_EQ(directory.totals().bytes, 3);
}

TEST_F(DirectoryTest, ARecountDropsTheCopiesThatItDoesNotFind) {
  directory.add({"other", 11, 1}, kA);
  directory.begin_recount(kA);
  directory.add(kInfo, kA);
  EXPECT_THAT(directory.list("", 10), SizeIs(2));
  EXPECT_THAT(directory.end_recount(kA), ElementsAre(testing::Field(&ObjectInfo::key, "other")));
  EXPECT_TRUE(directory.find("k"));
}

TEST_F(DirectoryTest, AReturningWorkerRestoresOnlyWhatStillCounts) {
  directory.remove_worker(kA);
  lost = {"k"};
  EXPECT_TRUE(directory.add(kInfo, kB));

  directory.remove_worker(kB);
  directory.add({"k", 11, 1}, kC);
  directory.remove_worker(kC);
  directory.add_worker(kA);
  EXPECT_FALSE(directory.add(kInfo, kA));
  EXPECT_THAT(obsolete_on(kA), ElementsAre(kRef));

  EXPECT_TRUE(directory.remove("k", 12));
  EXPECT_FALSE(directory.add({"k", 11, 1}, kA));
  EXPECT_THAT(obsolete_on(kA), ElementsAre(ObjectRef{"k", 11}));
}

TEST_F(DirectoryTest, TotalsMatchTheListingAfterRandomChanges) {
  std::mt19937 random(1);
  for (std::uint64_t version = 11; version < 3000; ++version) {
    const std::string key = std::to_string(random() % 40);
    const WorkerId worker = 1 + random() % 3;
    const auto action = random() % 100;
    if (action < 40) {
      directory.add({key, version, random() % 50}, worker);
    } else if (action < 50) {
      directory.remove(key, version);
    } else if (action < 60) {
      directory.set_listed(worker, random() % 2 == 0);
    } else if (action < 61) {
      directory.remove_worker(worker);
      directory.add_worker(worker);
    } else if (const auto record = directory.find(key)) {
      action < 70 ? directory.drop({key, record->object.version}, worker).has_value()
                  : directory.add(record->object, worker);
    }

    core::Amount expected;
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

TEST(KeyOrder, ListsAsASortedSetDoes) {
  std::mt19937 random(1);
  const auto random_key = [&] { return std::to_string(random() % 5000); };
  std::set<std::string> keys;
  KeyOrder order;
  // The set grows to many ranges, and is then emptied again.
  for (int step = 0; step < 60'000; ++step) {
    const std::string key = random_key();
    const auto found = keys.find(key);
    if (found == keys.end() && step < 15'000) order.insert(*keys.insert(key).first);
    if (found != keys.end()) {
      order.erase(*found);
      keys.erase(found);
    }
    if (step % 100 != 0) continue;

    const std::string after = random_key().substr(0, random() % 4);
    const std::string prefix = random_key().substr(0, random() % 3);
    const std::size_t limit = random() % 1000;
    std::vector<std::string_view> expected;
    for (auto next = keys.upper_bound(after); next != keys.end() && expected.size() < limit;
         ++next) {
      if (next->starts_with(prefix)) expected.emplace_back(*next);
    }
    ASSERT_EQ(order.list(after, limit, prefix), expected) << "step " << step;
  }
}

}  // namespace
}  // namespace sluice::server
