// What the hosts inside other engines need: objects that cannot be moved, and spill disks.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/coordinator/core/puppet_host.h"

namespace sluice::core {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::SizeIs;

class ImmovableObjects : public ::testing::Test {
 protected:
  // The leaver a has a0, which can be moved, and an actor, which cannot.
  void begin(std::optional<Duration> time_left) {
    host.join(1, "a", 1);
    host.join(2, "b");
    host.notice(1, time_left, "operator");
    host.store(1, {"actor", 7, 100}, "an actor cannot be moved");
  }
  DrainReport report() const { return host.core.report(1).value(); }

  PuppetHost host{{.policy = {.hold = Hold::none}}};
};

TEST_F(ImmovableObjects, KeepTheirWorkerUntilTheMarginAndAreReportedByName) {
  begin(20s);
  host.deliver_until(17s);
  EXPECT_THAT(host.take<Release>(), IsEmpty());
  host.deliver_until(18500ms);
  EXPECT_THAT(host.take<Release>(), SizeIs(1));
  EXPECT_EQ(report().outcome, DrainOutcome::partial);
  EXPECT_EQ(report().saved_bytes, kGB);
  EXPECT_EQ(report().lost_bytes, 100);
  EXPECT_THAT(report().lost_keys, ElementsAre("actor"));
  EXPECT_EQ(report().lost_because, "an actor cannot be moved: actor");
}

TEST_F(ImmovableObjects, KeepADrainWithoutADeadlineOpenUntilTheyAreDropped) {
  begin({});
  host.deliver_until(60s);
  EXPECT_EQ(report().outcome, DrainOutcome::running);
  EXPECT_EQ(report().remaining_bytes, 100);
  host.remove({"actor", 6});
  EXPECT_EQ(report().outcome, DrainOutcome::running);
  host.remove({"actor", 7});
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
}

TEST_F(ImmovableObjects, AreTakenOutOfTheirSendAndNotListedAgain) {
  begin(20s);
  host.run_until(1s);
  ASSERT_THAT(host.take<Send>(), SizeIs(1));
  host.store(1, {"a0", 1, kGB}, "it cannot be pickled");
  EXPECT_THAT(host.take<Abort>(), SizeIs(1));
  host.run_until(19s);
  EXPECT_THAT(host.take<Send>(), IsEmpty());
  EXPECT_EQ(report().lost_objects, 2);
  EXPECT_EQ(report().lost_because, "an actor cannot be moved: actor; it cannot be pickled: a0");
}

TEST_F(ImmovableObjects, AreReportedBesideWhatAnEarlyDeathLoses) {
  begin(20s);
  host.tell(WorkerLost{1});
  EXPECT_THAT(report().lost_keys, ElementsAre("actor", "a0"));
  EXPECT_THAT(report().lost_because, ::testing::HasSubstr("actor; the machine died"));
}

TEST(Fallbacks, ALeaverHasItsNoticeBeforeAnyPlan) {
  PuppetHost host({.solo_drains = true});
  host.join(1, "a", 1);
  host.join(2, "b");
  host.notice(1, 120s, "operator");
  const std::vector<Fallback> told = host.take<Fallback>();
  ASSERT_EQ(told.size(), 1);
  EXPECT_EQ(told[0].notices.at(0).time_left, 120s);
}

TEST(SpillDisk, TakesOnlyWhatNoMemoryHasRoomFor) {
  const auto sent_to = [](int gigabytes) {
    PuppetHost host;
    host.join(1, "a", gigabytes);
    host.tell(WorkerJoined{.worker = 2, .name = "old", .memory = 4 * kGB});
    host.notice(1, 120s);
    host.run_until(1s);
    host.tell(WorkerJoined{.worker = 3, .name = "new", .memory = 2 * kGB, .spill = 50 * kGB});
    host.deliver_until(30s);
    EXPECT_EQ(host.core.report(1)->outcome, DrainOutcome::complete);
    return host.core.report(1)->sent_to;
  };
  EXPECT_THAT(sent_to(6), ElementsAre(Pair("new", 2 * kGB), Pair("old", 4 * kGB)));
  EXPECT_THAT(sent_to(10), ElementsAre(Pair("new", 6 * kGB), Pair("old", 4 * kGB)));
}

}  // namespace
}  // namespace sluice::core
