// Failures that people have reported in autoscalers, each with its source.

#include <gmock/gmock.h>

#include "tests/coordinator/machines/world.h"

namespace sluice::core {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

// Brings the machines up at time 0.
void start(World& world, const Event& target) {
  const Duration boot = std::exchange(world.boot, 0s);
  world.tell(target);
  world.run_until(100ms);
  world.boot = boot;
}

// dask/dask-kubernetes#633
TEST(FleetCases, ScaleDownStopsWhereTheDataNeedsTheMachines) {
  World world;
  start(world, Scaled{15});
  for (WorkerId worker = 1; worker <= 15; ++worker) world.store(worker, 4);
  world.tell(Scaled{1});
  world.run_until(10min);

  EXPECT_THAT(world.cloud.alive(), SizeIs(4));
  EXPECT_EQ(world.objects_alive(), 60);
  EXPECT_EQ(world.cloud.launch_calls, 15);
  EXPECT_THAT(world.why(world.cloud.alive().at(0)), HasSubstr("no room for the data"));
  std::uint64_t moved = 0;
  for (const DrainReport& drain : world.status().drains) moved += drain.saved_bytes;
  EXPECT_EQ(moved, 44 * kGB);
}

void run_with_hints(World& world) {
  world.cloud.on_born = [&, boot = world.cloud.on_born](const std::string& id) {
    boot(id);
    world.clock.after(180s, [&, id] { world.tell(RiskHinted{world.worker_on(id)}); });
  };
  start(world, Scaled{4});
  world.run_until(1h);
}

// aws/aws-node-termination-handler#141
TEST(FleetCases, HintsRetireAndLaunchNothingByDefault) {
  World world;
  run_with_hints(world);
  EXPECT_EQ(world.cloud.launch_calls, 4);
  EXPECT_THAT(world.status().drains, IsEmpty());
}

TEST(FleetCases, ReplacementOnHintsKeepsToItsBudget) {
  World world({.hint_launches = 6});
  run_with_hints(world);
  EXPECT_EQ(world.cloud.launch_calls, 4 + 6);
  EXPECT_THAT(world.cloud.alive(), SizeIs(4));
  EXPECT_THAT(world.why("i-1"), HasSubstr("it is at risk, and has been replaced"));
}

// aws/karpenter-provider-aws#2734
TEST(FleetCases, AReusedAddressIsAnotherMachine) {
  World world;
  world.reuses_addresses = true;
  world.boot = 20s;
  start(world, Scaled{1});
  world.add_bystander(1);
  world.store(1, 2);
  world.run_until(100s);
  world.cloud.faults.list_fails = 1;
  world.cloud.destroy("i-1");
  world.run_until(140s);
  EXPECT_EQ(world.status().machines.terminating, 1);
  world.cloud.faults = {};
  world.run_until(200s);

  const WorkerStatus heir = world.status().workers.at(0);
  EXPECT_EQ(heir.name, "10.0.0.5");
  EXPECT_EQ(heir.machine, "i-2");
  EXPECT_EQ(heir.objects, 0);
  EXPECT_THAT(world.why("10.0.0.5"), HasSubstr("i-1 (10.0.0.5) went"));
  EXPECT_THAT(world.why("10.0.0.5"), HasSubstr("i-2 (10.0.0.5) is up"));
  world.tell(Scaled{0});
  world.run_until(210s);
  EXPECT_THAT(world.cloud.alive(), IsEmpty());
}

// aws/karpenter-provider-aws#9226
TEST(FleetCases, AReclaimedMachineIsNoGhostWhateverItsAllowance) {
  World world({.lease = 1h});
  start(world, Scaled{1});
  world.store(1, 1, 20 * kGB);  // too large to move, so the worker is there to the end
  world.tell(Noticed{1, {"operator", 1h}});
  world.preempt("i-1", 120s);
  world.run_until(119s);
  EXPECT_NEAR(*world.status().drains.at(0).deadline, 120.1, 0.01);
  world.run_until(126s);

  EXPECT_THAT(world.status().workers, SizeIs(1));
  EXPECT_THAT(world.why("i-1"), HasSubstr("the provider no longer lists it"));
  world.run_until(1h);
  EXPECT_EQ(world.status().machines.running, 1);
  EXPECT_EQ(world.cloud.launch_calls, 2);
}

// ray-project/ray#36926
TEST(FleetCases, TasksInAnOlderDemandAreNotCountedTwice) {
  World world;
  world.tell(Demanded{4, 4});
  world.run_until(60500ms);
  world.set_tasks(1, 4);
  world.tell(Demanded{4, 4});
  world.run_until(5min);
  EXPECT_EQ(world.cloud.launch_calls, 1);
}

// ray-project/ray#5806
TEST(FleetCases, OnlyWhatTheProviderMadeIsPending) {
  World world;
  world.cloud.supply[""] = 10;
  world.tell(Scaled{64});
  world.run_until(30s);
  EXPECT_EQ(world.status().machines.pending, 10);
  EXPECT_THAT(world.why(), HasSubstr("the provider had no machine to give"));
  world.run_until(300s);
  EXPECT_THAT(world.cloud.launch_calls,
              ::testing::AllOf(::testing::Gt(64 + 5), ::testing::Lt(64 + 20)));

  world.cloud.supply.clear();
  world.run_until(10min);
  EXPECT_EQ(world.status().machines.running, 64);
  EXPECT_THAT(world.cloud.instances, SizeIs(64));
}

// ray-project/ray#29698
TEST(FleetCases, AnErrorAboutOneMachineAffectsOnlyThatOne) {
  World world({.idle_timeout = 120s});
  start(world, Demanded{5});
  for (const WorkerId worker : {1, 2, 3, 5}) world.set_tasks(worker, 1);
  world.run_until(100s);
  world.cloud.instances.at("i-3").cursed = true;
  world.processes.at(3).alive = false;
  world.tell(Demanded{3});
  world.run_until(123s);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-1", "i-2", "i-3", "i-5"));

  world.run_until(150s);
  world.tell(Demanded{5});
  world.run_until(151s);
  EXPECT_EQ(world.status().machines.pending, 2);
  EXPECT_THAT(world.why("i-3"), HasSubstr("the last call failed: lookup failed"));
}

// dask/distributed#7019, dask/dask-jobqueue#498
TEST(FleetCases, AMachineWithTwoWorkersIsLaunchedOnceAndEndedWhenBothHaveDrained) {
  World world({.idle_timeout = 10s, .reconcile_every = 1s});
  world.workers_per_machine = 2;
  world.boot = 45s;
  for (int second = 1; second <= 46; ++second) {
    world.tell(Demanded{second % 3 == 0 ? 0U : 1U, 2});
    world.run_until(second * 1s);
  }
  EXPECT_EQ(world.cloud.launch_calls, 1);
  world.set_tasks(2, 1);
  world.tell(Demanded{0, 2});
  world.run_until(100s);
  EXPECT_THAT(world.status().workers, SizeIs(2));

  world.tell(Scaled{0});
  world.run_until(200s);
  EXPECT_THAT(world.why(), HasSubstr("i-1/1 waits for its tasks"));
  EXPECT_EQ(world.cloud.instances.at("i-1").terminate_calls, 0);
  world.set_tasks(2, 0);
  world.run_until(202s);
  EXPECT_THAT(world.cloud.alive(), IsEmpty());
}

// ClearML's zombie workers
TEST(FleetCases, TerminatedMachinesLeaveTheBooksAtOnce) {
  World world({.max = 4});
  start(world, Scaled{4});
  world.tell(Scaled{0});
  world.run_until(1s);
  EXPECT_THAT(world.status().workers, IsEmpty());
  world.run_until(5s);
  world.tell(Demanded{4});
  world.run_until(6s);
  EXPECT_EQ(world.status().machines.pending, 4);
  EXPECT_EQ(world.status().machines.terminating, 0);

  world.run_until(15min);
  for (const char* id : {"i-1", "i-2", "i-3", "i-4"}) {
    EXPECT_EQ(world.cloud.instances.at(id).terminate_calls, 1);
  }
}

// ClearML's stuck tasks
TEST(FleetCases, TasksArePreemptedWithTheirMachineAndFailedWithTheirProcess) {
  World world;
  start(world, Scaled{2});
  world.add_bystander(2);
  world.set_tasks(1, 1);
  world.set_tasks(2, 1);
  world.run_until(30s);
  world.cloud.destroy("i-1");
  world.processes.at(2).alive = false;
  world.run_until(45s);

  ASSERT_THAT(world.lost_tasks, SizeIs(2));
  const LostTasks& vanished = world.lost_tasks[0];
  const LostTasks& crashed = world.lost_tasks[1];
  EXPECT_EQ(vanished.worker, "i-1/0");
  EXPECT_TRUE(vanished.preempted);
  EXPECT_TRUE(vanished.should_requeue(2));
  EXPECT_FALSE(vanished.should_requeue(3));
  EXPECT_FALSE(crashed.preempted);
  EXPECT_FALSE(crashed.should_requeue(0));
  // A silent worker's machine is spared for three leases.
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-2", "i-3", "i-4"));
  world.run_until(75s);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-3", "i-4"));
}

// ray-project/ray#11551
TEST(FleetCases, AnUnmanagedWorkerCausesNoExtraLaunchAndIsNeverTerminated) {
  World world;
  world.cloud.instances["theirs"] = {};
  world.start_worker("theirs", "theirs");
  for (int second = 1; second <= 65; ++second) {
    world.tell(Demanded{2});
    world.run_until(second * 1s);
  }
  world.set_tasks(2, 1);
  world.run_until(2min);
  EXPECT_EQ(world.cloud.launch_calls, 1);

  world.set_tasks(2, 0);
  world.tell(Demanded{0});
  world.tell(Scaled{0});
  world.run_until(10min);
  EXPECT_THAT(world.why(), HasSubstr("theirs is up because Sluice did not launch it"));
  world.processes.at(1).alive = false;
  world.run_until(30min);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("theirs"));
}

// Ray's idle machines that ran all night
TEST(FleetCases, AnIdleMachineHandsOnItsObjectAndEnds) {
  World world({.idle_timeout = 60s});
  start(world, Scaled{2});
  world.set_tasks(1, 1);
  world.store(2, 1, 100);
  world.tell(Scaled{2});
  world.run_until(30s);
  EXPECT_THAT(world.core->why(""), Contains("i-2 (i-2/0) is up because the target is 2"));
  world.run_until(63s);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-1"));
  EXPECT_THAT(world.why("i-2"), HasSubstr("has sent 100 B to i-1/0, and lost nothing"));

  world.set_tasks(1, 0);
  world.run_until(10min);
  EXPECT_THAT(world.why("i-1"), HasSubstr("no room for the data; it holds 100 B in 1 object\n"));
  EXPECT_THAT(world.cloud.instances, Not(Contains(::testing::Key("i-3"))));
}

}  // namespace
}  // namespace sluice::core
