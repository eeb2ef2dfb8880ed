// What the hosts inside other engines need: objects that cannot be moved, and spill disks.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/notices.h"
#include "tests/coordinator/core/puppet_host.h"

namespace sluice::core {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::IsEmpty;
using ::testing::Lt;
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

TEST(ImmovableObject, KeepsTheLogFromCallingItsLeaverSafe) {
  PuppetHost host;
  host.join(1, "a", 1);
  host.join(2, "b");
  host.run_until(1s);
  host.notice(1, 100s, "signal");
  host.store(1, {"actor", 7, 100}, "an actor cannot be moved");
  host.play_until(10s);
  EXPECT_EQ(host.core.report(1)->copied_early_bytes, kGB);
  for (const Note& note : host.take<Note>()) EXPECT_NE(note.kind, "safe");
}

TEST(ImmovableObject, CountsAsUnsafeInTheLogOfAHold) {
  PuppetHost host;
  host.join(1, "a");
  host.join(2, "b");
  host.store(1, {"actor", 7, 0}, "an actor cannot be moved");
  host.notice(1, 100s, "signal");
  host.play_until(10s);
  EXPECT_THAT(host.take<Note>(),
              Contains(Field(&Note::reason, "what it has unsafe cannot be moved now")));
}

TEST(PlannedExit, StartsAtOnceAndTheLogDoesNotDenyItsDeadline) {
  PuppetHost host;
  host.join(1, "a", 1);
  host.join(2, "b");
  host.notice(1, 10s, "scheduler");
  host.notice(1, {}, "scheduler");
  host.run_until(1s);
  EXPECT_THAT(host.take<Note>(), Contains(Field(&Note::reason, "it was asked to start at once")));
}

class Services : public ::testing::Test {
 protected:
  // The leaver has only a service, and 20 s left.
  void begin(const std::string& source) {
    host.join(1, "a");
    host.join(2, "b");
    host.tell(Usage{.worker = 1, .runs_service = true});
    host.notice(1, 20s, source);
    host.run_until(19900ms);
    EXPECT_THAT(host.take<Release>(), IsEmpty());
  }

  PuppetHost host;
};

TEST_F(Services, KeepTheirLeaverUntilAFirmDeadline) {
  begin("aws");
  host.run_until(20s);
  EXPECT_THAT(host.take<Release>(), SizeIs(1));
}

TEST_F(Services, KeepTheirLeaverPastAnAssumedDeadlineUntilTheyEnd) {
  begin("signal");
  host.run_until(600s);
  EXPECT_THAT(host.take<Release>(), IsEmpty());
  host.tell(Usage{.worker = 1});
  EXPECT_THAT(host.take<Release>(), SizeIs(1));
}

TEST_F(Services, GiveWayToTheOperator) {
  begin("signal");
  host.notice(1, 0s, "operator");
  host.run_until(21s);
  EXPECT_THAT(host.take<Release>(), SizeIs(1));
}

TEST(EarlyCopy, CountsAsSavedOnceTheLeaversOwnCopyIsGone) {
  PuppetHost host;
  host.join(1, "a", 1);
  host.join(2, "b");
  host.notice(1, 100s, "signal");
  host.play_until(10s);
  EXPECT_EQ(host.core.report(1)->saved_bytes, 0);
  host.tell(CopiesReported{{2}, {{"a0", 1, kGB}}});
  EXPECT_THAT(host.core.report(1)->sent_to, ElementsAre(Pair("b", kGB)));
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

TEST(Receivers, AreLevelledByTheirObjectsAndNotByWhatElseTakesTheirRoom) {
  PuppetHost host{{.policy = {.hold = Hold::none}}};
  host.join(1, "a", 4);
  host.join(2, "lean");
  host.join(3, "bloated");
  host.tell(Usage{.worker = 3, .most_room = 8 * kGB});
  host.notice(1, 600s);
  host.deliver_until(30s);
  EXPECT_THAT(host.core.report(1)->sent_to,
              ElementsAre(Pair("bloated", 2 * kGB), Pair("lean", 2 * kGB)));
}

TEST(CorrectedSize, CountsForTheReportAndTheReceiversRoomEvenInFlight) {
  PuppetHost host({.policy = {.hold = Hold::none}});
  host.join(1, "a");
  host.join(2, "b");
  host.store_silently(1, {"opaque", 1, 48});
  host.notice(1, 60s);
  host.run_until(100ms);
  const Send send = host.take<Send>().at(0);

  host.store(1, {"opaque", 1, 8 * kGB});
  host.run_until(5s);
  EXPECT_EQ(host.core.report(1)->remaining_bytes, 8 * kGB);
  EXPECT_EQ(host.worker("b").reserved, 8 * kGB);
  EXPECT_THAT(host.take<Abort>(), IsEmpty());
  host.deliver(send);
  EXPECT_EQ(host.core.report(1)->saved_bytes, 8 * kGB);
  EXPECT_EQ(host.worker("b").bytes, 8 * kGB);
}

TEST(BusySend, IsGivenUpOnlyOnceItsEndsFallSilent) {
  PuppetHost host({.policy = {.hold = Hold::none}});
  host.join(1, "a");
  host.join(2, "b");
  host.store_silently(1, {"slow", 1, 48});
  host.notice(1, 600s);
  host.run_until(100ms);
  const Send send = host.take<Send>().at(0);
  for (Duration time = 1s; time < 20s; time += 1s) {
    host.run_until(time);
    host.tell(SendBusy{send.id});
  }
  EXPECT_THAT(host.take<Abort>(), IsEmpty());
  host.run_until(23s);
  EXPECT_THAT(host.take<Abort>(), SizeIs(1));
}

TEST(SpillRate, SlowsTheEstimateOnlyIfTheDataDoesNotFitInMemory) {
  const auto estimate = [](std::uint64_t memory) {
    PuppetHost host;
    host.join(1, "a", 10);
    host.tell(WorkerJoined{.worker = 2, .name = "b", .memory = memory, .spill = 100 * kGB});
    host.tell(Usage{.worker = 2, .spill_rate = kGB / 10});
    host.notice(1, 600s);
    host.play_until(5s);
    return host.core.report(1)->estimated_seconds.value();
  };
  EXPECT_NEAR(estimate(20 * kGB), 10, 1);
  EXPECT_NEAR(estimate(kGB), 100, 10);
}

TEST(SpillRate, IsRequestedOnceAndOnlyIfTheDataDoesNotFitInMemory) {
  const auto requests = [](std::uint64_t memory) {
    PuppetHost host;
    host.join(1, "a", 10);
    host.tell(WorkerJoined{.worker = 2, .name = "b", .memory = memory, .spill = 100 * kGB});
    host.notice(1, 600s);
    host.play_until(5s);
    return host.take<MeasureSpill>();
  };
  EXPECT_THAT(requests(20 * kGB), IsEmpty());
  EXPECT_THAT(requests(kGB), ElementsAre(Field(&MeasureSpill::worker, 2)));
}

class StuckActor : public ::testing::Test {
 protected:
  void drain_with(Immovability immovability, std::optional<Duration> time_left) {
    host.join(1, "a");
    host.join(2, "b");
    host.tell(Usage{.worker = 1, .tasks = 1});
    host.notice(1, time_left);
    host.store(1, actor, "it has a cause", immovability);
    host.tell(Usage{1, actor.size, 1});
  }

  PuppetHost host;
  const ObjectInfo actor{"actor", 1, kGB / 2};
};

TEST_F(StuckActor, IsForcedToMoveOnceItsTimeIsRunningOut) {
  drain_with(Immovability::until_forced, 60s);
  host.play_until(44s);
  EXPECT_THAT(host.take<ForceMoves>(), IsEmpty());
  host.play_until(47s);
  EXPECT_THAT(host.take<ForceMoves>(), SizeIs(1));
  host.store(1, actor);
  host.play_until(60s);
  EXPECT_EQ(host.core.report(1)->outcome, DrainOutcome::complete);
  EXPECT_THAT(host.take<Note>(), Each(Field(&Note::level, Lt(LogLevel::warning))));
}

TEST_F(StuckActor, IsNeverForcedWithoutADeadline) {
  drain_with(Immovability::until_forced, std::nullopt);
  host.play_until(600s);
  EXPECT_THAT(host.take<ForceMoves>(), IsEmpty());
  EXPECT_EQ(host.core.report(1)->outcome, DrainOutcome::running);
}

TEST_F(StuckActor, KeepsNoLeaverIfItIsLostAlready) {
  drain_with(Immovability::lost, std::nullopt);
  host.play_until(1s);
  EXPECT_THAT(host.take<Release>(), SizeIs(1));
  const DrainReport report = host.core.report(1).value();
  EXPECT_THAT(report.lost_keys, ElementsAre("actor"));
  EXPECT_EQ(report.lost_because, "it has a cause: actor");
  EXPECT_FALSE(report.deadline);
}

class RestartedProcess : public ::testing::Test {
 protected:
  void start(WorkerId id, const std::string& supervisor = "nanny") {
    host.store_silently(id, {"key", id, 1});
    host.tell(WorkerJoined{
        .worker = id, .name = "a", .machine = "m", .memory = kGB, .supervisor = supervisor});
  }
  void restart_after(const std::string& source, const std::string& supervisor = "nanny") {
    start(1);
    host.notice(1, 100s, source);
    host.run_until(10s);
    host.tell(WorkerLost{1});
    start(2, supervisor);
  }

  PuppetHost host;
};

TEST_F(RestartedProcess, HasTheDeadlineOfItsPredecessor) {
  restart_after("signal");
  EXPECT_EQ(host.core.report(2)->deadline, 100);
  EXPECT_EQ(host.core.report(2)->source, "signal");
}

TEST_F(RestartedProcess, MayJoinOnANoticedMachineAsALeaver) {
  restart_after("aws", "another nanny");
  EXPECT_THAT(host.take<Refuse>(), IsEmpty());
  EXPECT_EQ(host.core.report(2)->deadline, 100);
}

TEST_F(RestartedProcess, StaysUnderAnotherSupervisor) {
  restart_after("signal", "another nanny");
  EXPECT_EQ(host.worker("a").state, WorkerState::running);
}

TEST_F(RestartedProcess, StaysAfterAPlannedExit) {
  restart_after(kSchedulerSource);
  EXPECT_EQ(host.worker("a").state, WorkerState::running);
}

TEST(StrandedLeaver, GoesAtItsDeadlineOnlyIfItWasAskedToExit) {
  PuppetHost host({.releases_stranded = true});
  host.join(1, "a", 1);
  host.join(2, "b", 1);
  host.join(3, "c", 1);
  host.join(4, "d", 1);
  host.notice(1, 20s, "signal");
  host.notice(2, 20s, "operator");
  host.notice(4, 20s, "slurm");
  host.tell(Noticed{3, {.source = "aws-maintenance", .time_left = 20s, .whole_machine = true}});
  host.run_until(19900ms);
  EXPECT_THAT(host.take<Release>(), IsEmpty());
  host.run_until(60s);
  EXPECT_THAT(host.take<Release>(), ElementsAre(::testing::Field(&Release::worker, 1)));
  EXPECT_EQ(host.core.report(1)->finished_at, 20);
  EXPECT_THAT(host.core.report(1)->lost_keys, ElementsAre("a0"));
}

TEST(LoneLeaver, HoldsAndWorksUntilAReplacementJoins) {
  PuppetHost host;
  host.join(1, "a", 1);
  host.run_until(1s);
  host.notice(1, 15min, "slurm");
  host.run_until(10min);
  EXPECT_EQ(host.worker("a").state, WorkerState::holding);
  for (const Admit& admit : host.take<Admit>()) EXPECT_TRUE(admit.admission.open);
  host.join(2, "b");
  host.run_until(10min + 1s);
  EXPECT_THAT(host.take<Send>(), ::testing::Not(IsEmpty()));
}

TEST(IdleLeaver, StaysUntilNearTheEndOfItsRunIfNoOtherWorkerTakesWork) {
  PuppetHost host;
  host.join(1, "a");
  host.join(2, "b");
  host.notice(1, 15min, "slurm");
  EXPECT_THAT(host.take<Release>(), ElementsAre(::testing::Field(&Release::worker, 1)));
  host.notice(2, 15min, "slurm");
  host.run_until(14min);
  EXPECT_THAT(host.take<Release>(), IsEmpty());
  host.run_until(15min);
  EXPECT_THAT(host.take<Release>(), ElementsAre(::testing::Field(&Release::worker, 2)));
}

}  // namespace
}  // namespace sluice::core
