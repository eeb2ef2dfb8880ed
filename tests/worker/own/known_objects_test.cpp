#include "worker/store/own/known_objects.h"

#include <gmock/gmock.h>

namespace sluice::worker {
namespace {

using Objects = std::vector<ObjectInfo>;

ObjectInfo received(const std::string& key, std::uint64_t version) {
  return {.key = key, .version = version, .size = 1, .is_received = true};
}

struct KnownObjectsTest : testing::Test {
  Objects written_after(const Objects& listed, bool wanted = true) {
    known.observe_all(listed, [wanted](const std::string& /*key*/) { return wanted; });
    return known.take_changes().written;
  }

  KnownObjects known;
};

TEST_F(KnownObjectsTest, ReportsEachObjectOnceAndOnlyIfItIsWanted) {
  EXPECT_EQ(written_after({{"a", 0, 1}}, false), Objects{});
  EXPECT_EQ(written_after({{"a", 0, 1}}), (Objects{{"a", 0, 1}}));
  EXPECT_EQ(written_after({{"a", 0, 1}, {"b", 0, 2}}), (Objects{{"b", 0, 2}}));
  EXPECT_EQ(known.reported_totals(), (ObjectStore::Totals{3, 2}));
}

TEST_F(KnownObjectsTest, FollowsAReportedObjectEvenWhenNoneIsWanted) {
  written_after({{"a", 0, 1}, {"b", 0, 2}});
  known.observe_all({{"a", 3, 5}}, [](const std::string& /*key*/) { return false; });
  const auto changes = known.take_changes();
  EXPECT_EQ(changes.written, (Objects{{"a", 3, 5}}));
  EXPECT_EQ(changes.erased, (std::vector<ObjectRef>{{"b", 0}}));
  EXPECT_EQ(known.reported_totals(), (ObjectStore::Totals{5, 1}));
}

TEST_F(KnownObjectsTest, RaisesTheVersionOfAValueThatHasChangedWithoutIt) {
  written_after({{"a", 7, 1}});
  EXPECT_EQ(written_after({{"a", 7, 2}}), (Objects{{"a", 8, 2}}));
  EXPECT_EQ(known.stored_version({"a", 8}), 7);
  EXPECT_EQ(known.stored_version({"a", 7}), std::nullopt);
}

TEST_F(KnownObjectsTest, TakesALowerVersionForAnErasureAndANewObject) {
  written_after({{"a", 7, 1}});
  const ObjectInfo lower{"a", 0, 1};
  known.observe("a", &lower);
  const auto changes = known.take_changes();
  EXPECT_EQ(changes.erased, (std::vector<ObjectRef>{{"a", 7}}));
  EXPECT_EQ(changes.written, Objects{lower});
}

TEST_F(KnownObjectsTest, TakesAnEstimatedSizeForNoChange) {
  known.add_received({"a", 1, 100});
  EXPECT_EQ(written_after({{"a", 1, 80}}), Objects{});
  const ObjectInfo read{"a", 1, 100};
  known.observe("a", &read);
  EXPECT_EQ(written_after({{"a", 1, 80}}), Objects{});
  EXPECT_EQ(known.reported_totals(), (ObjectStore::Totals{80, 1}));
}

TEST_F(KnownObjectsTest, DropsOnlyWhatItHasReceivedOrIsToRemove) {
  known.add_received(received("received", 1));
  known.add_received(received("rewritten", 1));
  known.add_received(received("claimed", 1));
  const Objects listed{{"own", 1, 1},
                       {"removed", 1, 1},
                       received("rewritten", 2),
                       received("received", 1),
                       {"claimed", 1, 1}};
  written_after(listed);
  known.allow_drop("removed");
  EXPECT_EQ(known.erase({"received", 0}), std::nullopt);
  EXPECT_EQ(known.erase({"received", 1}), 1);
  EXPECT_EQ(known.erase({"removed", 1}), 1);
  EXPECT_EQ(known.erase({"rewritten", 2}), std::nullopt);
  EXPECT_EQ(known.erase({"claimed", 1}), std::nullopt);
  EXPECT_EQ(known.erase({"own", 1}), std::nullopt);

  EXPECT_EQ(written_after({listed[0]}), Objects{});
  known.offer_again_once();
  EXPECT_EQ(written_after({listed[0]}), Objects{listed[0]});
  EXPECT_EQ(known.erase({"own", 1}), std::nullopt);
  known.offer_again_once();
  EXPECT_EQ(written_after({listed[0]}), Objects{});
  known.offer_again();
  EXPECT_EQ(written_after({listed[0]}), Objects{listed[0]});
}

}  // namespace
}  // namespace sluice::worker
