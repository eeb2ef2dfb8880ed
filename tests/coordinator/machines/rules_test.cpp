#include <gmock/gmock.h>

#include "tests/coordinator/machines/world.h"
#include "tests/support/failure.h"

namespace sluice::core {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST(Ledger, ANoticeLaunchesOneReplacementAtOnceWhichEndsTheHold) {
  World world({.min = 2, .max = 2});
  world.run_until(100s);
  world.store(1, 10);
  world.preempt("i-1", 120s);
  world.run_until(100010ms);
  EXPECT_EQ(world.cloud.launch_calls, 3);
  world.tell(Noticed{1, {"signal", 110s}});
  world.run_until(159s);
  EXPECT_EQ(world.status().workers.at(0).state, WorkerState::holding);
  EXPECT_EQ(world.status().machines.pending, 1);

  world.run_until(200s);
  EXPECT_EQ(world.cloud.launch_calls, 3);
  EXPECT_EQ(world.status().drains.at(0).sent_to.at("i-3/0"), 10 * kGB);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-2", "i-3"));
  EXPECT_THAT(world.why("i-3"), HasSubstr("it was launched to replace i-1"));
}

TEST(Ledger, AThrottledWaveSlowsDownAndStaysInThePreferredPool) {
  World world({.min = 100, .pools = {"spot", "on-demand"}});
  world.cloud.launch_gap = 2s;
  world.cloud.faults.slowest_call = 1s;
  world.run_until(30s);
  EXPECT_THAT(world.why(), HasSubstr("waits, because the provider throttles launches"));
  world.run_until(10min);
  EXPECT_EQ(world.status().machines.running, 100);
  EXPECT_THAT(world.cloud.instances, SizeIs(100));
  for (const auto& [id, instance] : world.cloud.instances) EXPECT_EQ(instance.pool, "spot");
  EXPECT_LT(world.cloud.launch_calls, 500);
}

TEST(Ledger, ThrottlingThatOutlastsTheBootTimeoutFailsThePool) {
  World world({.min = 1, .pools = {"spot", "on-demand"}});
  world.cloud.faults.launch_is_throttled = 1;
  const auto failure = ::testing::Contains(HasSubstr("cannot launch in pool spot"));
  world.run_until(299s);
  EXPECT_LT(world.cloud.launch_calls, 25);
  EXPECT_THAT(world.log, ::testing::Not(failure));
  world.run_until(320s);
  EXPECT_THAT(world.log, failure);

  world.cloud.faults = {};
  world.run_until(8min);
  EXPECT_THAT(world.cloud.alive(), SizeIs(1));
}

TEST(Ledger, AMachineThatIsKeptForItsDataIsReplacedAtItsNotice) {
  World world;
  world.tell(Scaled{1});
  world.run_until(61s);
  world.store(1, 10);
  world.tell(Scaled{0});
  world.run_until(100s);
  world.preempt("i-1", 120s);
  world.run_until(10min);
  EXPECT_EQ(world.objects_alive(), 10);
  EXPECT_EQ(world.cloud.launch_calls, 2);
}

TEST(Ledger, ARefusedPoolFallsBackAtOnceAndIsPreferredAgainLater) {
  World world({.max = 3, .pools = {"spot", "on-demand"}});
  world.cloud.supply["spot"] = 0;
  world.tell(Scaled{2});
  world.run_until(100ms);
  EXPECT_EQ(world.cloud.instances.at("i-2").pool, "on-demand");
  world.cloud.supply.clear();
  world.run_until(2min);
  world.tell(Scaled{3});
  world.run_until(4min);
  EXPECT_EQ(world.cloud.instances.at("i-3").pool, "spot");
}

TEST(Ledger, ASlowPoolFallsBackAndItsLatecomerIsRetired) {
  World world({.pools = {"spot", "on-demand"}, .fallback_after = 30s});
  world.boot = 200s;
  world.tell(Scaled{1});
  world.run_until(32s);
  EXPECT_EQ(world.cloud.instances.at("i-2").pool, "on-demand");
  world.run_until(5min);
  EXPECT_THAT(world.cloud.alive(), SizeIs(1));
  EXPECT_EQ(world.cloud.launch_calls, 2);
}

TEST(Ledger, AMachineThatNeverJoinsIsTerminatedAndReplaced) {
  World world({.min = 1, .max = 1, .boot_timeout = 90s});
  world.cloud.faults.never_boots = 1;
  world.run_until(89s);
  world.cloud.faults = {};
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-1"));
  world.run_until(100s);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-2"));
  EXPECT_THAT(world.why("i-1"), HasSubstr("no worker joined within 90.0 s"));
}

TEST(Ledger, ALaunchWithoutAnAnswerIsRepeatedWithItsToken) {
  World world({.min = 1});
  world.cloud.faults.launch_answer_is_lost = 1;
  world.run_until(2min);
  EXPECT_EQ(world.cloud.launch_calls, 2);
  EXPECT_THAT(world.cloud.instances, SizeIs(1));
  EXPECT_THAT(world.why("i-1"), HasSubstr("is up because the target is 1"));
}

TEST(Ledger, ARestartAtAnyMomentLaunchesNoExtra) {
  for (Duration moment = 1s; moment < 90s; moment += 1s) {
    World world;
    world.cloud.faults.slowest_call = 20s;
    world.tell(Scaled{3});
    world.run_until(moment);
    world.restart();
    world.run_until(3min);
    EXPECT_THAT(world.cloud.instances, SizeIs(3));
    world.tell(Scaled{0});
    world.run_until(4min);
    EXPECT_THAT(world.cloud.alive(), IsEmpty());
  }
}

TEST(Ledger, TerminationIsRepeatedUntilAListingShowsTheMachineGone) {
  World world;
  world.tell(Scaled{1});
  world.run_until(61s);
  world.cloud.faults = {.terminate_lies = 1};
  world.tell(Scaled{0});
  world.run_until(3min);
  EXPECT_GT(world.cloud.instances.at("i-1").terminate_calls, 2);
  world.start_worker("again", "i-1");
  EXPECT_THAT(world.status().workers, IsEmpty());

  world.cloud.faults = {.list_fails = 1};
  world.run_until(6min);
  EXPECT_EQ(world.status().machines.terminating, 1);
  EXPECT_THAT(world.why(), HasSubstr("the machines cannot be listed: throttled"));
  world.cloud.faults = {};
  world.run_until(7min);
  EXPECT_EQ(world.status().machines.terminating, 0);
}

TEST(Ledger, AWrongListingTakesNoLiveWorker) {
  World world({.min = 1});
  world.run_until(2min);
  world.store(1, 1);
  world.cloud.instances.at("i-1").born_at = TimePoint::max();
  world.run_until(20min);
  EXPECT_EQ(world.objects_alive(), 1);
  EXPECT_EQ(world.cloud.launch_calls, 1);
}

TEST(Ledger, ARisingTargetTakesARetirementBackInsteadOfLaunching) {
  World world;
  world.tell(Scaled{2});
  world.run_until(61s);
  world.set_tasks(1, 1);
  world.set_tasks(2, 1);
  world.tell(Scaled{1});
  world.run_until(70s);
  world.tell(Scaled{2});
  world.run_until(71s);
  EXPECT_EQ(world.status().drains.at(0).outcome, DrainOutcome::cancelled);
  EXPECT_EQ(world.cloud.launch_calls, 2);
}

TEST(Ledger, ListedMachinesAreEndedOnlyIfAdopted) {
  for (const bool adopt : {false, true}) {
    World world({.adopt = adopt});
    world.cloud.instances["stray"] = {};
    world.run_until(10min);
    EXPECT_EQ(world.cloud.alive().empty(), adopt);
  }
}

TEST(Ledger, ASilentWorkerExpiresButAPauseOfTheHostCondemnsNobody) {
  World world;
  world.start_worker("a", "");
  world.start_worker("b", "");
  world.run_until(5s);
  world.pause(10min);
  world.run_until(20min + 500ms);
  EXPECT_THAT(world.status().workers, SizeIs(2));

  world.processes.at(1).alive = false;
  world.run_until(20min + 9900ms);
  EXPECT_THAT(world.status().workers, SizeIs(2));
  world.run_until(20min + 10100ms);
  EXPECT_THAT(world.status().workers, SizeIs(1));
}

TEST(Ledger, SilenceOfTheWholeFleetCountsOnlyAfterTheBootTimeout) {
  World world({.boot_timeout = 90s});
  world.start_worker("a", "");
  world.start_worker("b", "");
  world.run_until(10500ms);
  for (auto& [worker, process] : world.processes) process.alive = false;
  world.run_until(10s + 90s + 8s);
  EXPECT_THAT(world.status().workers, SizeIs(2));
  world.run_until(10s + 90s + 10s);
  EXPECT_THAT(world.status().workers, IsEmpty());
}

// The coordinator stops hearing from i-1, which holds an object that fits nowhere else.
void cut_off(World& world, const std::optional<Notice>& notice = {}) {
  world.boot = 0s;
  world.tell(Scaled{1});
  world.run_until(100ms);
  world.add_bystander(1);
  world.boot = 60s;
  world.store(1, 1, 20 * kGB);
  if (notice) world.tell(Noticed{1, *notice});
  world.processes.at(1).alive = false;
  world.run_until(12s);
  ASSERT_THAT(world.status().workers, ElementsAre(Field(&WorkerStatus::name, "bystander")));
}

TEST(Ledger, AWorkerThatWasLostWithDataMayReturnAndIsReplacedMeanwhile) {
  World world;
  cut_off(world);
  EXPECT_EQ(world.status().machines.pending, 1);
  EXPECT_THAT(world.why("i-1"), HasSubstr("unless a worker returns"));
  world.run_until(38s);
  world.store(world.start_worker("i-1/0", "i-1"), 1, 20 * kGB);
  world.run_until(10min);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-1"));
  EXPECT_EQ(world.objects_alive(), 1);
}

TEST(Ledger, TheWaitForALostWorkerEndsAndIsLongerForALeaver) {
  const std::vector<std::pair<std::optional<Notice>, Duration>> cases{
      {std::nullopt, 40s},
      {Notice{"operator", 2min}, 2min},
      {Notice{"operator", 1h}, 5min + 10s},
      {Notice{"operator"}, 5min + 10s}};
  for (const auto& [notice, end] : cases) {
    World world;
    cut_off(world, notice);
    world.run_until(end - 1s);
    EXPECT_EQ(world.cloud.instances.at("i-1").terminate_calls, 0);
    world.run_until(end + 2s);
    EXPECT_EQ(world.cloud.instances.at("i-1").terminate_calls, 1);
  }
}

TEST(Ledger, AWorkerThatWasEmptyWhenLastHeardIsWaitedForToo) {
  World world;
  world.boot = 0s;
  world.tell(Scaled{1});
  world.run_until(100ms);
  world.add_bystander(1);
  world.boot = 60s;
  world.processes.at(1).alive = false;
  world.run_until(39s);
  EXPECT_EQ(world.cloud.instances.at("i-1").terminate_calls, 0);
  world.run_until(42s);
  EXPECT_EQ(world.cloud.instances.at("i-1").terminate_calls, 1);
}

TEST(Ledger, ARestartDoesNotCutTheWaitForALostWorkerShort) {
  World world;
  cut_off(world);
  world.restart();
  world.run_until(30s);
  world.start_worker("i-1/0", "i-1");
  EXPECT_THAT(world.status().workers, SizeIs(2));
  EXPECT_EQ(world.cloud.instances.at("i-1").terminate_calls, 0);
}

TEST(Ledger, WithoutAProviderOrLeasesItAsksForNothing) {
  Core core({.ledger = {.fleet = {.min = 3}}});
  for (const Event& event : {Event{Tick{}}, Event{Scaled{5}}, Event{Demanded{5}}}) {
    const Step step = core.step(event, {});
    EXPECT_THAT(step.commands, IsEmpty());
    EXPECT_EQ(step.wake_at, std::nullopt);
  }
}

TEST(Ledger, RefusesOptionsThatMakeNoSense) {
  EXPECT_FAILS_WITH(World({.min = 5, .max = 4}), "min (5) is above max (4)");
  EXPECT_FAILS_WITH(World({.reconcile_every = 0s}), "reconcile_every must be between");
}

}  // namespace
}  // namespace sluice::core
