// What the core derives from reports of copies: what is safe, and who sends the rest.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/coordinator/core/puppet_host.h"

namespace sluice::core {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST(SurplusCopy, IsTheOneBesideAWorkerThatHasDrainedAlone) {
  PuppetHost host({.single_copy = true});
  host.join(1, "elsewhere");
  host.run_until(1s);
  host.join(2, "neighbour", 0, "m");
  host.join(3, "alone", 0, "m");
  host.tell(SentAlone{3});
  host.store(2, {"key", 1, kGB});
  host.store(1, {"key", 1, kGB});
  host.run_until(1050ms);
  EXPECT_THAT(host.take<DropCopies>(), ElementsAre(Field(&DropCopies::worker, 2)));
}

TEST(SurplusCopy, IsTheOneOnAWorkerThatReturns) {
  PuppetHost host({.single_copy = true});
  host.tell(WorkerJoined{.worker = 1, .name = "back", .memory = kGB, .returning = true});
  host.tell(Resumed{1});
  host.join(2, "here");
  host.store(1, {"key", 1, kGB});
  host.store(2, {"key", 1, kGB});
  host.run_until(50ms);
  EXPECT_THAT(host.take<DropCopies>(), ElementsAre(Field(&DropCopies::worker, 1)));
}

TEST(SurplusCopy, OfAnotherLeaverIsNotReportedAsSavedByItsHolder) {
  PuppetHost host({.single_copy = true});
  host.join(1, "a", 2);
  host.join(2, "b");
  host.notice(1, 120s, "signal");
  host.play_until(5s);
  host.notice(2, 120s, "signal");
  host.join(3, "c");
  host.play_until(15s);
  EXPECT_EQ(host.core.report(1).value().saved_bytes, 2 * kGB);
  EXPECT_EQ(host.core.report(2).value().saved_bytes, 0);
}

// Two leavers, and no worker to receive yet.
class ReportedCopies : public ::testing::Test {
 protected:
  static constexpr WorkerId kEarly = 1;
  static constexpr WorkerId kLate = 2;
  static constexpr WorkerId kReceiver = 3;

  void SetUp() override {
    host.join(kEarly, "early");
    host.join(kLate, "late");
  }

  void notice_both() {
    host.notice(kEarly, 100s);
    host.notice(kLate, 200s);
  }

  // Its task keeps the early leaver while the other's copy is still safe.
  void share_an_object() {
    for (const WorkerId holder : {kEarly, kLate}) host.store_silently(holder, {"k", 1, 10});
    host.tell(Usage{.worker = kEarly, .tasks = 1});
    notice_both();
    host.tell(Usage{.worker = kEarly});
  }

  [[nodiscard]] DrainReport early() const { return host.core.report(1).value(); }
  [[nodiscard]] DrainReport late() const { return host.core.report(2).value(); }

  PuppetHost host{{.policy = {.hold = Hold::none}}};
};

TEST_F(ReportedCopies, OnlyTheNewestVersionCounts) {
  host.store_silently(kEarly, {"k", 2, 10});
  host.store_silently(kLate, {"other", 1, 0});
  notice_both();
  host.store(kEarly, {"k", 1, 20});
  EXPECT_EQ(early().remaining_bytes, 10);

  host.store(kLate, {"k", 3, 30});
  EXPECT_EQ(early().outcome, DrainOutcome::complete);
  host.remove({"k", 2});
  EXPECT_EQ(late().remaining_bytes, 30);
  host.remove({"k", 3});
  EXPECT_EQ(late().remaining_bytes, 0);
}

TEST_F(ReportedCopies, TheHolderWithTheLatestDeadlineSendsAndTheOtherTakesOver) {
  share_an_object();
  EXPECT_EQ(early().remaining_bytes, 0);
  EXPECT_EQ(early().outcome, DrainOutcome::running);
  EXPECT_EQ(late().remaining_bytes, 10);

  host.tell(WorkerLost{kLate});
  EXPECT_THAT(late().lost_keys, IsEmpty());
  EXPECT_EQ(early().remaining_bytes, 10);
  host.tell(WorkerLost{kEarly});
  EXPECT_THAT(early().lost_keys, ElementsAre("k"));
}

TEST_F(ReportedCopies, SavingAnObjectReleasesAllItsHolders) {
  share_an_object();
  host.join(kReceiver, "receiver");
  host.run_until(1s);
  const std::vector<Send> sends = host.take<Send>();
  ASSERT_THAT(sends, ElementsAre(Field(&Send::from, kLate)));
  EXPECT_THAT(host.take<Release>(), IsEmpty());
  host.deliver(sends[0]);
  EXPECT_THAT(host.take<Release>(), SizeIs(2));
}

TEST_F(ReportedCopies, OnlyWhatFitsIsSentAndAFailedSendWaitsAgain) {
  host.store_silently(kEarly, {"small", 1, 70});
  host.store_silently(kEarly, {"large", 1, 120});
  host.tell(WorkerJoined{.worker = kReceiver, .name = "receiver", .memory = 100});
  notice_both();
  const auto only_small = ElementsAre(Field(&Send::objects, ElementsAre(ObjectRef{"small", 1})));
  host.run_until(500ms);
  const std::vector<Send> sends = host.take<Send>();
  ASSERT_THAT(sends, only_small);

  host.tell(SendFailed{sends[0].id, "reset"});
  EXPECT_EQ(early().remaining_bytes, 190);
  host.run_until(1500ms);
  EXPECT_THAT(host.take<Send>(), only_small);
}

}  // namespace
}  // namespace sluice::core
