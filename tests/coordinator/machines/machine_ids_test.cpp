// How workers are matched with machines.

#include <gmock/gmock.h>

#include "base/text.h"
#include "tests/coordinator/machines/world.h"

namespace sluice::core {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

TEST(LateMachineId, MakesTheBootingMachineRunAndEndsTheEntryUnderTheName) {
  World world({.min = 1, .max = 1, .boot_timeout = 2min});
  world.identifies_after = 20s;
  world.run_until(70s);
  EXPECT_THAT(world.why(), HasSubstr("i-1/0 is up"));
  world.run_until(10min);
  EXPECT_EQ(world.why(),
            "the target is 1 (the min): 1 running, 0 pending, 0 leaving, 0 terminating\n"
            "i-1 (i-1/0) is up because the target is 1\n");
  EXPECT_EQ(world.status().workers.at(0).machine, "i-1");
  EXPECT_EQ(world.cloud.launch_calls, 1);
}

TEST(LateMachineId, BringsTheNoticeOfTheMachine) {
  World world;
  const WorkerId early = world.start_worker("early", "m");
  const WorkerId late = world.start_worker("late", "m", "");
  world.tell(Noticed{early, {"aws", 2min, true}});
  world.run_until(1s);
  EXPECT_THAT(world.core->notice_sources(late), IsEmpty());
  world.set_tasks(late, 1);
  world.identify(late);
  EXPECT_THAT(world.core->notice_sources(late), ElementsAre("aws"));
}

TEST(LateMachineId, GivesTheMachineOnlyTheNoticesThatCoverIt) {
  World world;
  const WorkerId early = world.start_worker("early", "m");
  const WorkerId late = world.start_worker("late", "m", "");
  for (const WorkerId worker : {early, late}) world.set_tasks(worker, 1);
  world.tell(Noticed{late, {"aws", 2min, true}});
  world.tell(Noticed{late, {"signal", 2min}});
  world.identify(late);
  EXPECT_THAT(world.core->notice_sources(early), ElementsAre("aws"));
  EXPECT_FALSE(world.processes.at(world.start_worker("refused", "m")).alive);

  world.tell(NoticeWithdrawn{late, "aws"});
  EXPECT_THAT(world.core->notice_sources(early), IsEmpty());
  EXPECT_TRUE(world.processes.at(world.start_worker("admitted", "m")).alive);
}

TEST(LateMachineId, KeepsSecondCopiesOffTheMachineInEitherSpelling) {
  World world;
  const WorkerId early = world.start_worker("early", "M");
  const WorkerId late = world.start_worker("late", "m", "");
  EXPECT_EQ(world.core->place_second(1, early), late);
  world.identify(late);
  EXPECT_EQ(world.core->place_second(1, early), std::nullopt);
}

TEST(LateMachineId, DoesNotReplaceAnEarlierOne) {
  World world;
  world.tell(MachineIdentified{world.start_worker("a", "m"), "other"});
  EXPECT_EQ(world.status().workers.at(0).machine, "m");
  EXPECT_THAT(world.why(), Not(HasSubstr("other")));
}

TEST(LateMachineId, DrainsAWorkerWhoseMachineIsBeingTerminated) {
  World world({.min = 2, .max = 3});
  world.run_until(70s);
  world.cloud.instances.at("i-1").cursed = true;
  const WorkerId late = world.start_worker("late", "i-1", "");
  world.tell(Noticed{world.worker_on("i-1"), {"operator"}});
  world.run_until(75s);
  ASSERT_GT(world.cloud.instances.at("i-1").terminate_calls, 0);

  world.store(late, 3);
  world.identify(late);
  world.cloud.instances.at("i-1").cursed = false;
  world.run_until(5min);
  EXPECT_EQ(world.objects_alive(), 3);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-2", "i-3"));
}

TEST(MachineIdCase, TheProviderGetsItsOwnSpellingWhicheverCameFirst) {
  for (const Duration slowest_call : {0s, 20s}) {
    for (const bool restarts : {false, true}) {
      World world;
      world.cloud.id_prefix = "Pool-VMSS_";
      world.cloud.faults.slowest_call = slowest_call;
      world.own_id = to_lower;
      world.boot = 1ms;
      world.tell(Scaled{1});
      world.run_until(10min);
      EXPECT_THAT(world.why("POOL-vmss_1"), HasSubstr("Pool-VMSS_1 (Pool-VMSS_1/0) is up"));

      // No listing may put the spelling right.
      world.cloud.faults.list_fails = 1;
      world.run_until(11min);
      if (restarts) world.restart();
      world.tell(Scaled{0});
      world.run_until(14min);
      EXPECT_EQ(world.cloud.launch_calls, 1);
      EXPECT_THAT(world.cloud.alive(), IsEmpty());
    }
  }
}

TEST(MachineIdCase, WorkersWithEitherSpellingShareOneMachine) {
  World world;
  const WorkerId a = world.start_worker("a", "VM_1");
  const WorkerId b = world.start_worker("b", "vm_1");
  EXPECT_EQ(world.status().machines.running, 1);
  world.set_tasks(b, 1);
  world.tell(Noticed{a, {"azure", 30s, true}});
  EXPECT_THAT(world.core->notice_sources(b), ElementsAre("azure"));
  EXPECT_FALSE(world.processes.at(world.start_worker("refused", "Vm_1")).alive);

  world.run_until(40s);
  ASSERT_FALSE(world.processes.at(a).alive);
  EXPECT_THAT(world.status().drained_machines, IsEmpty());
  world.set_tasks(b, 0);
  world.run_until(45s);
  EXPECT_THAT(world.status().drained_machines, ElementsAre("vm_1"));
}

TEST(MachineIdCase, NamesThatDifferInCaseAreTwoMachines) {
  World world;
  const WorkerId lower = world.start_worker("a", "");
  world.start_worker("A", "");
  world.tell(WorkerLost{lower});
  EXPECT_THAT(world.why("a"), AllOf(HasSubstr("a went"), Not(HasSubstr("is up"))));
  EXPECT_THAT(world.why("A"), AllOf(HasSubstr("A is up"), Not(HasSubstr("went"))));
}

TEST(MachineIdCase, ANameMatchesALaunchOnlyAsItIsSpelled) {
  World world({.min = 1});
  world.cloud.faults.never_boots = 1;
  world.run_until(10s);
  world.start_worker("I-1", "");
  EXPECT_THAT(world.why("i-1"), HasSubstr("i-1 has been booting"));
  const WorkerId named = world.start_worker("i-1", "");
  EXPECT_THAT(world.why("i-1"), HasSubstr("i-1 is up"));

  // The worker stays on that machine when it learns another id, also for the next coordinator.
  world.processes.at(named).machine = "host";
  world.identify(named);
  world.restart();
  EXPECT_THAT(world.why("i-1"), AllOf(HasSubstr("i-1 is up"), Not(HasSubstr("host"))));
}

std::string wrong_id(const std::string& machine) { return "host-of-" + machine; }

TEST(UnmatchedWorker, KeepsItsMachineAndTheMismatchIsNamedOnce) {
  World world({.min = 1, .max = 5, .pools = {"spot", "on-demand"}});
  world.own_id = wrong_id;
  world.run_until(61s);
  world.store(1, 10);
  world.run_until(1h);
  EXPECT_EQ(world.cloud.launch_calls, 1);
  EXPECT_EQ(world.objects_alive(), 10);

  const auto names_the_mismatch = HasSubstr(
      "no worker has joined as 'i-1', but i-1/0 may be on it, and its machine id 'host-of-i-1' "
      "matches no machine; start that machine's workers with --machine-id i-1, or drain every");
  EXPECT_THAT(world.log, Contains(names_the_mismatch).Times(1));
  for (const char* name : {"", "i-1", "i-1/0"}) EXPECT_THAT(world.why(name), names_the_mismatch);
}

TEST(UnmatchedWorker, CountsOnceTowardTheTargetAndTheMax) {
  World world({.max = 3, .pools = {"spot", "on-demand"}});
  world.own_id = wrong_id;
  for (std::uint32_t target = 1; target <= 3; ++target) {
    world.tell(Scaled{target});
    world.run_until(target * 150s);
    EXPECT_EQ(world.status().machines.running, target);
    EXPECT_EQ(world.status().machines.pending, 0);
  }
  world.run_until(1h);
  EXPECT_EQ(world.cloud.launch_calls, 3);
  for (const auto& [id, instance] : world.cloud.instances) EXPECT_EQ(instance.pool, "spot");
}

TEST(UnmatchedWorker, ThatSharesItsWrongIdWithOthersCausesNoMoreLaunches) {
  World world({.min = 3});
  world.own_id = [](const std::string&) { return "localhost"; };
  world.run_until(1h);
  EXPECT_EQ(world.cloud.launch_calls, 3);
  EXPECT_THAT(world.cloud.alive(), SizeIs(3));
}

TEST(UnmatchedWorker, KeepsItsMachineAcrossARestart) {
  World world({.min = 1, .boot_timeout = 90s});
  world.own_id = [](const std::string&) { return ""; };
  world.run_until(61s);
  world.store(1, 10);
  world.restart(10s);
  world.run_until(1h);
  EXPECT_EQ(world.cloud.launch_calls, 1);
  EXPECT_EQ(world.objects_alive(), 10);
  EXPECT_THAT(world.why(), HasSubstr("i-1/0 may be on it, and has no machine id"));
}

TEST(UnmatchedWorker, DoesNotKeepAMachineThatWasLaunchedAfterItJoined) {
  World world;
  world.cloud.faults.never_boots = 1;
  world.add_bystander(1);
  world.run_until(6min);
  EXPECT_THAT(world.why("i-1"), HasSubstr("no worker joined within 5m"));
  EXPECT_TRUE(world.cloud.instances.at("i-1").died_at);
}

TEST(UnmatchedWorker, DoesNotKeepAMachineThatWasLaunchedWhileItWasAway) {
  World world;
  world.cloud.faults.never_boots = 1;
  world.add_bystander(1);
  world.run_until(10s);
  world.tell(WorkerLost{1});
  world.tell(WorkerJoined{.worker = 1, .name = "bystander", .memory = kGB, .returning = true});
  world.tell(Resumed{1});
  world.run_until(6min);
  EXPECT_THAT(world.why("bystander"), HasSubstr("is up"));
  EXPECT_TRUE(world.cloud.instances.at("i-1").died_at);
}

TEST(UnmatchedWorker, IsNotOneOnAListedMachine) {
  World world({.min = 1});
  world.cloud.faults.never_boots = 1;
  world.run_until(10s);
  world.cloud.instances["theirs"] = {};
  world.start_worker("theirs/0", "theirs");
  world.run_until(6min);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("theirs"));
}

TEST(UnmatchedWorker, KeepsEveryMachineThatItMayBeOnUntilItHasDrained) {
  World world({.min = 2});
  world.own_id = wrong_id;
  world.cloud.faults.never_boots = 1;
  world.run_until(10s);
  world.store(world.start_worker("w", "i-1", "host"), 10);
  world.cloud.faults.never_boots = 0;
  world.own_id = std::identity{};

  // One of the two machines cannot have a worker, so it is replaced.
  world.run_until(20min);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-1", "i-2", "i-3"));
  world.tell(Noticed{1, {"operator"}});
  world.run_until(40min);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-3", "i-4"));
  EXPECT_EQ(world.objects_alive(), 10);
}

TEST(UnmatchedWorker, IsNotRetiredByAScaleDown) {
  World world;
  world.own_id = wrong_id;
  world.tell(Scaled{1});
  world.run_until(61s);
  world.store(1, 10);
  world.tell(Scaled{0});
  world.run_until(1h);
  EXPECT_THAT(world.cloud.alive(), ElementsAre("i-1"));
  EXPECT_EQ(world.objects_alive(), 10);
}

TEST(UnmatchedWorker, ThatIsGivenUpHasThreeLeasesToReturn) {
  World world;
  world.own_id = wrong_id;
  world.add_bystander(1);
  world.run_until(10min);
  world.processes.at(world.worker_on("i-1")).alive = false;
  world.run_until(10min + 35s);
  EXPECT_THAT(world.status().workers, SizeIs(1));
  EXPECT_EQ(world.cloud.instances.at("i-1").terminate_calls, 0);
  world.run_until(10min + 45s);
  EXPECT_TRUE(world.cloud.instances.at("i-1").died_at);
}

TEST(UnmatchedWorker, MayLearnItsIdAfterTheBootTimeout) {
  World world({.min = 1});
  world.identifies_after = 20min;
  world.run_until(1h);
  EXPECT_EQ(world.cloud.launch_calls, 1);
  EXPECT_THAT(world.why("i-1"), HasSubstr("is up because the target is 1"));
}

}  // namespace
}  // namespace sluice::core
