#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/coordinator/server/server_host.h"
#include "transfer/rpc/status_json.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using testing::UnorderedElementsAre;

auto is_loss(const std::string& worker, std::uint64_t objects, const std::string& cause) {
  return AllOf(Field(&Loss::worker, worker), Field(&Loss::lost_objects, objects),
               Field(&Loss::lost_bytes, objects * 100), Field(&Loss::cause, HasSubstr(cause)));
}

// Starts with the workers a, which holds "k", "l" and "m", and b.
class LossesTest : public testing::Test, protected ServerHost {
 protected:
  LossesTest() {
    for (const char* key : {"k", "l", "m"}) put(a, key);
    run_for(1s);
  }

  void TearDown() override { EXPECT_THAT(log, Not(Contains(HasSubstr("internal error")))); }

  void kill(Worker& worker) {
    worker.port_refuses = true;
    reset(*worker.peer);
    run_for(1s);
  }

  void restart_with(const std::vector<Worker*>& workers) {
    run_for(1s);
    restart();
    for (Worker* worker : workers) rejoin(*worker);
    run_for(2s);
  }

  [[nodiscard]] std::vector<Loss> losses() const { return server->core()->losses(); }
  std::string why(const std::string& name) {
    return ask(control::Why{name}).answer<control::Document>().part;
  }

  Worker& a = join("a");
  Worker& b = join("b");
};

TEST_F(LossesTest, ALossOutlivesARestartWithItsTimeKeysAndCause) {
  kill(a);
  const std::string before = control::losses_to_json(losses());
  restart_with({&b});
  run_for(1min);
  ASSERT_THAT(losses(), ElementsAre(is_loss("a", 3, "without notice")));
  EXPECT_EQ(control::losses_to_json(losses()), before);
  EXPECT_TRUE(ask(control::Locate{"k"}).answer<control::Failure>().is_lost);
  EXPECT_THAT(why("a"), AllOf(HasSubstr("a lost 300 B in 3 objects"), HasSubstr("lost: m")));
  EXPECT_THAT(why(""), HasSubstr("a lost 300 B in 3 objects"));
}

TEST_F(LossesTest, WhyKnowsTheTimeWithNoWorkerLeft) {
  kill(b);
  kill(a);
  run_for(1h);
  EXPECT_THAT(why("a"), HasSubstr("3 objects 1h00m ago"));
}

TEST_F(LossesTest, AKeyLeavesWhenItIsStoredAgainOrRemovedAndDoesNotComeBackAtARestart) {
  kill(a);
  put(b, "k");
  ask(control::Remove{"l"});
  restart_with({&b});
  ASSERT_THAT(losses(), ElementsAre(is_loss("a", 1, "")));
  EXPECT_THAT(losses()[0].lost_keys, ElementsAre("m"));
  put(b, "m");
  EXPECT_THAT(losses(), IsEmpty());
  restart_with({&b});
  EXPECT_THAT(losses(), IsEmpty());
}

TEST_F(LossesTest, ALossIsWithdrawnWhenItsWorkerReturnsEvenToAnotherCoordinator) {
  reset(*a.peer);
  run_for(9s);
  EXPECT_THAT(losses(), IsEmpty()) << "it is only suspect";
  run_for(2s);
  EXPECT_THAT(losses(), SizeIs(1));
  restart_with({&a, &b});
  EXPECT_THAT(losses(), IsEmpty());
  EXPECT_THAT(keys(), SizeIs(3));
}

TEST_F(LossesTest, ALossStandsIfItsWorkerMayNotJoinAgain) {
  reset(*a.peer);
  run_for(11s);
  join("a");
  rejoin(a);
  EXPECT_THAT(log, Contains("join_refused"));
  EXPECT_THAT(losses(), ElementsAre(is_loss("a", 3, "without notice")));
}

TEST_F(LossesTest, ADrainsLossIsInTheRecordOnlyOnceItsWorkerIsGone) {
  kill(b);
  ask(control::Drain{{"a"}, 5s});
  run_for(1s);
  EXPECT_EQ(status().drains.at(0).bytes_without_room, 300);
  run_for(5s);
  EXPECT_EQ(status().drains.at(0).outcome, DrainOutcome::partial);
  EXPECT_THAT(losses(), IsEmpty());
  EXPECT_THAT(why("a"), AllOf(HasSubstr("not saved: k"), Not(HasSubstr("lost"))));
  kill(a);
  ASSERT_THAT(losses(), ElementsAre(is_loss("a", 3, "no worker had room")));
  EXPECT_EQ(losses()[0].drain, 1);
  EXPECT_EQ(status().protection.recommended, "off");

  put(join("c"), "k");
  EXPECT_THAT(losses(), ElementsAre(is_loss("a", 2, "")));
  EXPECT_EQ(status().drains.at(0).lost_objects, 3) << "the report is history";
}

TEST_F(LossesTest, TheLossesOfTheFirstReleasesDrainsAreTakenIntoTheRecord) {
  ask(control::Drain{{"a"}, 1min});
  run_for(1s);
  kill(a);
  ask(control::Remove{"l"});
  run_for(1s);
  std::erase_if(committed, [](const auto& one) { return one.first.kind >= journal::Kind::loss; });
  restart();
  rejoin(b);
  restart_with({&b});
  ASSERT_THAT(losses(), ElementsAre(is_loss("a", 2, "died")));
  EXPECT_THAT(losses()[0].lost_keys, UnorderedElementsAre("k", "m"));
}

TEST_F(LossesTest, DamagedCopiesMakeOneLoss) {
  say(*a.peer, control::Damaged{ref_of(a.objects[0])});
  say(*a.peer, control::Damaged{ref_of(a.objects[1])});
  EXPECT_THAT(losses(), ElementsAre(is_loss("a", 2, "damaged")));
}

TEST_F(LossesTest, AWorkerThatDiesWhileNoCoordinatorRunsIsALossAfterALease) {
  put(b, "n");
  restart_with({&b});
  const Call read = ask(control::ReadLosses{});
  run_for(7s);
  EXPECT_THAT(losses(), IsEmpty());
  EXPECT_THAT(status().awaited_workers, ElementsAre("a"));
  EXPECT_FALSE(read.is_answered());
  run_for(3s);
  EXPECT_THAT(control::parse_losses(read.answer<control::Document>().part),
              ElementsAre(is_loss("a", 3, "did not return")));
  EXPECT_THAT(status().awaited_workers, IsEmpty());

  rejoin(a);
  EXPECT_THAT(losses(), IsEmpty());
}

TEST_F(LossesTest, ASecondRestartStillMissesTheWorker) {
  restart_with({&b});
  put(b, "n");
  restart_with({&b});
  run_for(10s);
  EXPECT_THAT(losses(), ElementsAre(is_loss("a", 3, "did not return")));
  restart_with({&b});
  run_for(10s);
  EXPECT_THAT(losses(), SizeIs(1));
}

TEST_F(LossesTest, AnAbsentWorkerHasLostOnlyWhatNoOtherReports) {
  b.objects = {a.objects[0], a.objects[1]};
  restart_with({&b});
  run_for(10s);
  EXPECT_THAT(losses(), ElementsAre(is_loss("a", 1, "")));
}

TEST_F(LossesTest, AWorkerThatDrainedAloneMeanwhileIsNoLossAndDelaysNobody) {
  b.objects = a.objects;
  restart_with({&b});
  EXPECT_TRUE(ask(control::ReadLosses{}).is_answered());
  run_for(1min);
  EXPECT_THAT(losses(), IsEmpty());
}

TEST_F(LossesTest, ALossAfterARestartIsWithdrawnWhenItsObjectsTurnUpLateOnAnotherWorker) {
  for (int restarts = 0; restarts < 2; ++restarts) {
    restart_with({});
    run_for(10s);
    EXPECT_THAT(losses(), ElementsAre(is_loss("a", 3, "did not return")));
  }
  b.objects = a.objects;
  rejoin(b);
  EXPECT_THAT(losses(), IsEmpty());
}

TEST_F(LossesTest, AWorkerThatDrainedAloneGetsNoShareOfAnothersLoss) {
  Worker& c = join("c");
  put(c, "n");
  restart_with({&b});
  const transfer::Origin origin{transfer::Origin::Kind::drain, control::kSoloSend + a.join.worker};
  say(*b.peer, control::Stored{origin, a.objects});
  run_for(10s);
  EXPECT_THAT(losses(), ElementsAre(is_loss("c", 1, "did not return")));
}

TEST_F(LossesTest, AParkingDiskMakesUpForItselfUnderAnyNameAndForNoOtherWorker) {
  const std::vector<ObjectInfo> parked{{"p", 1, 100}, {"q", 2, 100}};
  say(*join("disk", true).peer, control::Stored{{transfer::Origin::Kind::drain, 7}, parked});
  restart_with({&b});
  run_for(10s);
  EXPECT_THAT(losses(), UnorderedElementsAre(is_loss("a", 3, ""), is_loss("disk", 2, "")));
  ask(*join("renamed", true).peer, control::Held{parked});
  ask(*join("unknown", true).peer, control::Held{{{"r", 3, 100}}});
  EXPECT_THAT(losses(), ElementsAre(is_loss("a", 3, "")));
}

TEST_F(LossesTest, AForgottenAbsenceStaysForgotten) {
  restart_with({&b});
  run_for(10s);
  ask(control::ForgetLosses{});
  restart_with({&b});
  EXPECT_THAT(status().awaited_workers, IsEmpty());
  run_for(10s);
  EXPECT_THAT(losses(), IsEmpty());
}

TEST_F(LossesTest, ASilentWorkerShowsAsSuspectBeforeItIsLost) {
  a.peer->is_open = false;
  run_for(6s);
  EXPECT_TRUE(status().workers.at(0).suspect);
  EXPECT_THAT(losses(), IsEmpty());
}

TEST_F(LossesTest, ForgottenKeysAreRemovedForGood) {
  reset(*a.peer);
  run_for(11s);
  ask(control::ForgetLosses{});
  restart_with({&a, &b});
  EXPECT_THAT(losses(), IsEmpty());
  EXPECT_THAT(keys(), IsEmpty());
}

TEST_F(LossesTest, TheStatusNamesAHundredKeysAndTheRecordAll) {
  for (int i = 0; i < 600; ++i) put(a, std::to_string(i));
  kill(a);
  for (int i = 0; i < 300; ++i) put(b, std::to_string(i));
  restart_with({&b});
  EXPECT_THAT(status().losses.at(0).lost_keys, SizeIs(100));
  EXPECT_THAT(losses().at(0).lost_keys, AllOf(SizeIs(303), Contains("599"), Not(Contains("299"))));
}

}  // namespace
}  // namespace sluice::server
