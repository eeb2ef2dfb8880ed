// The life of one drain, and its races, played step by step.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "sluice/error.h"
#include "tests/coordinator/core/puppet_host.h"

namespace sluice::core {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::SizeIs;

constexpr WorkerId kA = 1;
constexpr WorkerId kB = 2;
constexpr WorkerId kC = 3;

class DrainTest : public ::testing::Test {
 protected:
  void SetUp() override {
    host.join(kA, "a", 4);
    host.join(kB, "b");
  }

  Send start_drain() {
    host.notice(kA, std::nullopt, "operator");
    host.run_until(100ms);
    return host.take<Send>().at(0);
  }

  [[nodiscard]] DrainReport report() const { return host.core.report(1).value(); }

  PuppetHost host;
};

TEST_F(DrainTest, ARepeatedNoticeNeverRestartsTheClock) {
  host.notice(kA, 120s);
  host.run_until(10s);
  host.notice(kA, 120s);
  EXPECT_EQ(host.worker("a").deadline, 120);
  host.notice(kA, 30s, "signal");
  EXPECT_EQ(host.worker("a").deadline, 40);
  EXPECT_THAT(host.core.status().drains, SizeIs(1));
}

TEST_F(DrainTest, OnlyItsSourceWithdrawsANotice) {
  host.notice(kA, 120s);
  host.notice(kA, 60s, "operator");
  host.tell(NoticeWithdrawn{kA, "signal"});
  EXPECT_EQ(host.worker("a").deadline, 60);
  host.tell(NoticeWithdrawn{kA, "operator"});
  EXPECT_EQ(host.worker("a").deadline, 120);
  host.tell(NoticeWithdrawn{kA, "aws"});
  EXPECT_EQ(report().outcome, DrainOutcome::cancelled);
}

TEST_F(DrainTest, ACancelledDrainLeavesANormalWorker) {
  const Send send = start_drain();
  host.tell(NoticeWithdrawn{kA, "operator"});
  host.run_until(1s);
  EXPECT_EQ(host.take<Abort>().at(0).send, send.id);
  EXPECT_EQ(host.take<Admit>().back().admission, Admission{});
  EXPECT_EQ(host.worker("a").state, WorkerState::running);
  EXPECT_EQ(host.worker("b").reserved, 0);
  EXPECT_EQ(host.core.place(kGB, kA), kA);
}

TEST_F(DrainTest, APlatformsNoticeCoversTheMachineAndASignalDoesNot) {
  host.join(3, "c1", 1, "i-c");
  host.join(4, "c2", 1, "i-c");
  host.notice(3, 60s, "signal");
  EXPECT_EQ(host.worker("c2").state, WorkerState::running);
  host.notice(3, 120s);
  EXPECT_EQ(host.worker("c2").deadline, 120);
  host.tell(NoticeWithdrawn{3, "aws"});
  EXPECT_EQ(host.worker("c2").state, WorkerState::running);
  host.join(5, "c3", 0, "i-c");
  EXPECT_THAT(host.take<Refuse>(), IsEmpty());
}

TEST_F(DrainTest, RoomIsReservedAtTheNoticeAgainstOtherWrites) {
  host.notice(kA, 120s);
  host.run_until(1s);
  EXPECT_EQ(host.take<Reserve>().back().bytes, 4 * kGB);
  EXPECT_EQ(host.core.place(60 * kGB), kB);
  EXPECT_EQ(host.core.place(61 * kGB), std::nullopt);
  EXPECT_EQ(host.core.place(1, kA), std::nullopt);
}

TEST_F(DrainTest, NoMoreIsReservedThanTheLeaverCanFill) {
  host.join(kC, "c", 60);
  host.notice(kC, 10s);
  host.run_until(400ms);
  EXPECT_LE(host.worker("a").reserved + host.worker("b").reserved, 10 * kGB);
  EXPECT_GE(host.worker("a").reserved + host.worker("b").reserved, 8 * kGB);
}

TEST_F(DrainTest, WithoutAMeasurementThereIsNoHold) {
  host.probes_fail = true;
  host.notice(kA, 120s);
  host.run_until(25s);
  EXPECT_EQ(host.worker("a").state, WorkerState::draining);
  host.deliver_until(32s);
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
}

TEST_F(DrainTest, ProbesInPlaceOfASampleAreSpreadOverTheHoldAndKeepItsBudget) {
  host.run_until(1s);
  host.take<Probe>();
  host.notice(kA, 120s);
  std::uint64_t bytes = 0;
  for (Duration time = 21s; time < 102s; time += 20s) {
    host.run_until(time);
    const std::vector<Probe> probes = host.take<Probe>();
    EXPECT_FALSE(probes.empty());
    for (const Probe& probe : probes) bytes += probe.most_bytes;
  }
  EXPECT_LE(bytes, 4 * kGB / 20);
}

TEST_F(DrainTest, TheGateAdmitsWhatEndsInTimeAndClosesAtTheStart) {
  host.notice(kA, 120s);
  host.run_until(1s);
  const Admission holding = host.take<Admit>().back().admission;
  EXPECT_TRUE(holding.open);
  EXPECT_GT(holding.within, 30s);
  EXPECT_LE(to_seconds(*holding.within) + static_cast<double>(*holding.output_bytes) / 1e9, 108);
  host.run_until(104s);
  EXPECT_FALSE(host.take<Admit>().back().admission.open);
}

TEST_F(DrainTest, RunningTasksMoveTheStartAndTheirResultsFollow) {
  host.tell(Usage{
      .worker = kA, .bytes = 4 * kGB, .objects = 4, .tasks = 1, .task_output_bytes = 8 * kGB});
  host.notice(kA, 120s);
  host.deliver_until(100s);
  EXPECT_NEAR(*report().first_byte_at, 108 - 15, 0.1);
  EXPECT_EQ(report().outcome, DrainOutcome::running);

  host.store(kA, {"result", 1, 8 * kGB});
  host.tell(Usage{.worker = kA, .bytes = 12 * kGB, .objects = 5});
  host.deliver_until(101s);
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
  EXPECT_EQ(report().saved_bytes, 12 * kGB);
}

TEST_F(DrainTest, ATaskIsAbandonedOnlyWhenItsWorkerDies) {
  host.tell(Usage{.worker = kA, .bytes = 4 * kGB, .objects = 4, .tasks = 2});
  host.notice(kA, 120s);
  host.deliver_until(125s);
  EXPECT_THAT(host.take<Release>(), IsEmpty());
  host.tell(WorkerLost{kA});
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
  EXPECT_EQ(report().abandoned_tasks, 2);
}

TEST_F(DrainTest, TheLastCheckFindsAnObjectThatWasNeverListed) {
  const Send first = start_drain();
  host.store_silently(kA, {"unlisted", 1, 7});
  host.deliver(first);
  host.deliver_until(2s);
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
  EXPECT_EQ(report().saved_bytes, 4 * kGB + 7);
}

TEST_F(DrainTest, ALateCommitFromADeadReceiverSavesNothing) {
  const Send send = start_drain();
  host.tell(WorkerLost{kB});
  host.deliver(send);
  EXPECT_EQ(report().remaining_bytes, 4 * kGB);
  host.join(kC, "c");
  host.deliver_until(2s);
  EXPECT_THAT(report().sent_to, ElementsAre(Pair("c", 4 * kGB)));
}

TEST_F(DrainTest, ACommitOfASupersededVersionSavesNothing) {
  const Send send = start_drain();
  const ObjectInfo newer{send.objects.at(0).key, 2, 5};
  host.store(kA, newer);
  host.deliver(send);
  EXPECT_EQ(report().saved_bytes, 0);
  EXPECT_EQ(report().remaining_bytes, 3 * kGB + 5);
}

TEST_F(DrainTest, AFailedSendIsTriedAgain) {
  host.tell(SendFailed{start_drain().id, "reset"});
  host.deliver_until(2s);
  EXPECT_EQ(report().saved_bytes, 4 * kGB);
}

TEST_F(DrainTest, AnObjectOnTwoLeaversIsSentOnceAndKeepsBothUntilThen) {
  host.join(kC, "c");
  for (const char* key : {"a0", "a1", "a2", "a3"}) host.store_silently(kC, {key, 1, kGB});
  // Its task keeps a until c has had its notice too.
  host.tell(Usage{.worker = kA, .bytes = 4 * kGB, .objects = 4, .tasks = 1});
  host.notice(kA, 60s);
  host.notice(kC, 120s);
  host.tell(Usage{.worker = kA, .bytes = 4 * kGB, .objects = 4});
  host.run_until(59s);
  EXPECT_THAT(host.take<Release>(), IsEmpty());
  host.tell(WorkerLost{kC});
  host.deliver_until(59900ms);
  EXPECT_EQ(host.core.report(2)->lost_bytes, 0);
  EXPECT_EQ(host.worker("b").bytes, 4 * kGB);
}

TEST_F(DrainTest, ALeaverThatOutlivesItsDeadlineKeepsTryingAndItsReportIsCorrected) {
  host.tell(Usage{.worker = kB, .bytes = 63 * kGB});
  host.notice(kA, 10s);
  host.deliver_until(11s);
  EXPECT_EQ(report().outcome, DrainOutcome::partial);
  EXPECT_THAT(report().lost_keys, SizeIs(3));
  EXPECT_THAT(host.take<Publish>(), SizeIs(1));

  host.join(kC, "c");
  host.deliver_until(13s);
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
  EXPECT_EQ(report().lost_bytes, 0);
  EXPECT_THAT(host.take<Publish>(), SizeIs(1));
}

TEST_F(DrainTest, ADrainWithoutADeadlineStaysOpenWhileThereIsNoRoom) {
  host.tell(Usage{.worker = kB, .bytes = 64 * kGB});
  host.notice(kA, std::nullopt, "operator");
  host.deliver_until(10min);
  EXPECT_EQ(report().outcome, DrainOutcome::running);
  host.tell(Usage{.worker = kB});
  host.deliver_until(10min + 2s);
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
}

TEST_F(DrainTest, TheStatusCapsLostKeysAndTheFullReportDoesNot) {
  for (int n = 0; n < 500; ++n) host.store_silently(kA, {"k" + std::to_string(n), 1, 1});
  host.notice(kA, 120s);
  host.tell(WorkerLost{kA});
  EXPECT_THAT(host.core.status().drains.at(0).lost_keys, SizeIs(100));
  EXPECT_THAT(report().lost_keys, SizeIs(504));
}

TEST_F(DrainTest, ANameIsFreeOnceItsWorkerIsLostOrSuspect) {
  host.join(kC, "a");
  EXPECT_THAT(host.take<Refuse>().at(0).reason, HasSubstr("already named"));
  host.tell(WorkerLost{kA});
  host.join(4, "a");
  EXPECT_THAT(host.take<Refuse>(), IsEmpty());

  host.tell(Disconnected{4, "reset"});
  host.join(5, "a");
  EXPECT_THAT(host.take<Refuse>(), ElementsAre(Field(&Refuse::worker, 4)));
  EXPECT_EQ(host.core.place(1, 5), 5);
}

TEST_F(DrainTest, ALostWorkerMayReturnButNotToANameThatIsTaken) {
  host.tell(WorkerLost{kA});
  host.tell(WorkerLost{kB});
  host.join(kC, "b");
  host.tell(Disconnected{kC, "reset"});
  host.tell(WorkerJoined{.worker = kA, .name = "a", .memory = kGB, .returning = true});
  host.tell(WorkerJoined{.worker = kB, .name = "b", .memory = kGB, .returning = true});
  EXPECT_THAT(host.take<Refuse>(), ElementsAre(Field(&Refuse::worker, kB)));
  EXPECT_EQ(host.core.place(1), std::nullopt);
  host.tell(Resumed{kA});
  EXPECT_EQ(host.core.place(1), kA);
}

TEST_F(DrainTest, ACoreThatHasFailedTakesNoMoreCalls) {
  host.run_until(1s);
  host.tell(Tick{});
  EXPECT_ANY_THROW(std::ignore = host.core.step(Tick{}, TimePoint{}));
  EXPECT_ANY_THROW(std::ignore = host.core.step(Tick{}, TimePoint{2s}));
  EXPECT_ANY_THROW(std::ignore = host.core.status());
}

TEST_F(DrainTest, AnExpectationIsMetByJoinsOrLapses) {
  host.tell(Expected{3, 60s});
  host.join(kC, "c");
  EXPECT_EQ(host.core.status().machines.pending, 2);
  host.run_until(10min);
  host.tell(Tick{});
  EXPECT_EQ(host.core.status().machines.pending, 0);
}

TEST(Gate, PauseClosesItAtTheNotice) {
  PuppetHost host({.policy = {.while_holding = WhileHolding::pause}});
  host.join(kA, "a", 4);
  host.join(kB, "b");
  host.notice(kA, 120s);
  host.run_until(60s);
  EXPECT_EQ(host.worker("a").state, WorkerState::holding);
  const std::vector<Admit> gates = host.take<Admit>();
  ASSERT_THAT(gates, SizeIs(1));
  EXPECT_FALSE(gates[0].admission.open);
}

TEST(Holds, EndWhenRoomThatCannotBeReservedRunsLow) {
  PuppetHost host;
  host.join(kA, "a", 4);
  host.tell(
      WorkerJoined{.worker = kB, .name = "b", .memory = 10 * kGB, .honours_reservations = false});
  host.notice(kA, 120s);
  host.run_until(10s);
  EXPECT_EQ(host.worker("a").state, WorkerState::holding);
  host.tell(Usage{.worker = kB, .bytes = 5 * kGB + kGB / 2});
  host.run_until(11s);
  EXPECT_EQ(host.worker("a").state, WorkerState::draining);
}

TEST(Holds, AllowForTheSlowerOfAParkingDiskAndItsLink) {
  const auto holds_at = [](std::uint64_t disk_rate, Duration time) {
    PuppetHost host;
    host.join(kA, "a", 4);
    host.tell(WorkerJoined{
        .worker = kB, .name = "disk", .memory = 10 * kGB, .parking = true, .disk_rate = disk_rate});
    host.notice(kA, 120s);
    host.run_until(time);
    return host.worker("a").state == WorkerState::holding;
  };
  // The 4 GB take 40 s on the slow disk, and 4 s on the link.
  EXPECT_TRUE(holds_at(kGB / 10, 50s));
  EXPECT_FALSE(holds_at(kGB / 10, 70s));
  EXPECT_TRUE(holds_at(10 * kGB, 100s));
  EXPECT_FALSE(holds_at(10 * kGB, 110s));
}

TEST(Holds, GoOnWhenAReplacementIsFullButOthersHaveRoom) {
  PuppetHost host;
  host.join(kA, "a", 4);
  host.join(kB, "b", 4);
  host.tell(
      WorkerJoined{.worker = kC, .name = "c", .memory = 20 * kGB, .honours_reservations = false});
  host.notice(kA, 100s);
  host.notice(kB, 120s);
  host.run_until(10s);
  host.tell(
      WorkerJoined{.worker = 4, .name = "new", .memory = 8 * kGB, .honours_reservations = false});
  host.run_until(11s);
  EXPECT_EQ(host.worker("a").state, WorkerState::draining);
  EXPECT_EQ(host.worker("b").state, WorkerState::holding);
}

TEST(Holds, EndWhenTheCoordinatorsOwnMachineIsNoticed) {
  PuppetHost host({.own_machine = "i-head"});
  host.join(kA, "a", 4);
  host.join(kB, "b");
  host.join(kC, "c", 0, "i-head");
  host.notice(kA, 120s);
  host.run_until(10s);
  host.notice(kC, 120s);
  EXPECT_EQ(host.worker("a").state, WorkerState::draining);
}

TEST(Policies, ThatCannotBeSafeAreRefused) {
  EXPECT_THROW(Core({.policy = {.safety_factor = 0.5}}), Error);
  EXPECT_THROW(Core({.policy = {.margin = -1s}}), Error);
}

}  // namespace
}  // namespace sluice::core
