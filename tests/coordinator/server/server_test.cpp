// Resets, pauses, restarts and a bad journal disk, against the Server in virtual time.

#include <gmock/gmock.h>

#include "coordinator/server/journal/records.h"
#include "tests/coordinator/server/server_host.h"
#include "transfer/rpc/status_json.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;
using control::Done;
using control::Failure;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Pair;
using testing::SizeIs;

// Starts with the workers a, which holds "k", and b.
class ServerTest : public testing::Test, protected ServerHost {
 protected:
  ServerTest() {
    put(a, "k");
    run_for(1s);
    log.clear();
  }

  void TearDown() override { EXPECT_THAT(log, Not(Contains(HasSubstr("internal error")))); }

  void drain_a(std::optional<Duration> within = {}) {
    ask(control::Drain{{"a"}, within});
    run_for(1s);
  }

  void kill(Worker& worker) {
    worker.port_refuses = true;
    reset(*worker.peer);
  }

  [[nodiscard]] DrainReport report() const { return server->core()->report(1).value(); }

  Worker& a = join("a");
  Worker& b = join("b");
};

TEST_F(ServerTest, AResetLosesNoObjectAndFailsNoTask) {
  a.load.tasks = 2;
  run_for(1s);
  reset(*a.peer);
  run_for(8s);
  EXPECT_THAT(keys(), ElementsAre("k"));
  rejoin(a);
  run_for(1min);
  EXPECT_THAT(log, ElementsAre("suspect", "resumed"));
  EXPECT_THAT(lost_tasks, IsEmpty());
  EXPECT_THAT(keys(), ElementsAre("k"));
}

TEST_F(ServerTest, ASuspectIsLostWithItsTasksWhenItsLeaseEnds) {
  a.load.tasks = 2;
  run_for(1s);
  reset(*a.peer);
  run_for(9900ms);
  EXPECT_THAT(lost_tasks, IsEmpty());
  run_for(200ms);
  EXPECT_THAT(lost_tasks, ElementsAre(Field(&LostTasks::count, 2)));
  EXPECT_THAT(ask(control::Locate{"k"}).answer<Failure>().text, HasSubstr("was lost"));
}

TEST_F(ServerTest, StatusShowsASuspectAndTheLogItsReturnAfterTheLease) {
  const auto status_of_a = [&] {
    const auto document = ask(control::ReadStatus{}).answer<control::Document>();
    return control::parse_status(document.part).workers.at(0);
  };
  reset(*a.peer);
  EXPECT_TRUE(status_of_a().suspect);
  run_for(11s);
  rejoin(a);
  EXPECT_FALSE(status_of_a().suspect);
  EXPECT_THAT(log, Contains("objects_found"));
  EXPECT_THAT(ask(control::Why{"a"}).answer<control::Document>().part, Not(HasSubstr("went")));
}

TEST_F(ServerTest, ARefusedDataPortIsADeathAtOnce) {
  kill(a);
  run_for(20ms);
  EXPECT_THAT(log, Contains("worker_lost"));
  EXPECT_THAT(keys(), IsEmpty());
}

TEST_F(ServerTest, ADeadLeaversReportWaitsForASuspectThatMayHoldItsObjects) {
  drain_a(10min);
  reset(*b.peer);
  kill(a);
  run_for(5s);
  EXPECT_EQ(report().outcome, DrainOutcome::running);
  b.objects = a.objects;
  rejoin(b);
  run_for(2s);
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
  EXPECT_THAT(log, Not(Contains("partial")));
}

TEST_F(ServerTest, AWorkerThatResumesWithoutAnObjectHasLostIt) {
  reset(*a.peer);
  a.objects.clear();
  rejoin(a);
  EXPECT_THAT(keys(), IsEmpty());
}

TEST_F(ServerTest, APauseOfTheCoordinatorCountsAgainstNobody) {
  pause(15s);
  // The workers have given up their connections meanwhile.
  for (Worker* worker : {&a, &b}) reset(*worker->peer);
  run_for(1s);
  for (Worker* worker : {&a, &b}) rejoin(*worker);
  run_for(1min);
  EXPECT_THAT(log, ElementsAre("suspect", "suspect", "resumed", "resumed"));
  EXPECT_THAT(keys(), ElementsAre("k"));
}

TEST_F(ServerTest, APutWaitsForASuspectOnlyIfNoOtherWorkerWillDo) {
  reset(*a.peer);
  EXPECT_EQ(ask(control::BeginPut{"x", 1}).answer<control::Placement>().address, b.join.address);
  const Call named = ask(control::BeginPut{"y", 1, {}, "a"});
  run_for(3s);
  EXPECT_FALSE(named.is_answered());
  rejoin(a);
  run_for(1s);
  EXPECT_EQ(named.answer<control::Placement>().address, a.join.address);
}

TEST_F(ServerTest, ACancelIsAnsweredOnceTheWorkerHasConfirmedIt) {
  drain_a(10min);
  a.answers_syncs = false;
  const Call cancel = ask(control::Cancel{"a"});
  run_for(2s);
  EXPECT_FALSE(cancel.is_answered());
  EXPECT_EQ(a.peer->heard<control::SetState>().back().state, WorkerState::running);
  say(*a.peer, control::Synced{});
  EXPECT_NO_THROW(std::ignore = cancel.answer<Done>());
}

TEST_F(ServerTest, ACancelFailsIfTheWorkerGoesBeforeItHasConfirmed) {
  drain_a(10min);
  a.answers_syncs = false;
  const Call cancel = ask(control::Cancel{"a"});
  reset(*a.peer);
  EXPECT_THAT(cancel.answer<Failure>().text, HasSubstr("may leave by itself"));
}

TEST_F(ServerTest, AReaderTriesAStayingHolderFirst) {
  a.load.tasks = 1;
  run_for(1s);
  drain_a();
  deliver(a.peer->heard<control::Send>().at(0), a, b);
  EXPECT_THAT(ask(control::Locate{"k"}).answer<control::Location>().holders,
              ElementsAre(b.join.address, a.join.address));
}

TEST_F(ServerTest, ACopyThatCrossesItsOwnErasureDoesNotCount) {
  a.load.tasks = 1;
  run_for(1s);
  drain_a();
  deliver(a.peer->heard<control::Send>().at(0), a, b);
  b.answers_syncs = false;
  ask(control::Cancel{"a"});
  run_for(1s);
  ASSERT_THAT(b.peer->heard<control::Erase>(), SizeIs(1));

  drain_a();
  const auto saved = [&] { return server->core()->report(2).value().saved_bytes; };
  deliver(a.peer->heard<control::Send>().at(1), a, b);
  EXPECT_EQ(saved(), 0);
  ASSERT_THAT(b.peer->heard<control::Erase>(), SizeIs(2));
  for (int erasure = 0; erasure < 2; ++erasure) say(*b.peer, control::Synced{});
  run_for(1s);
  deliver(a.peer->heard<control::Send>().at(2), a, b);
  EXPECT_EQ(saved(), 100);
}

TEST_F(ServerTest, ALeaverThatHasMissedItsReleaseIsReleasedAgain) {
  drain_a();
  deliver(a.peer->heard<control::Send>().at(0), a, b);
  ASSERT_THAT(a.peer->heard<control::Release>(), SizeIs(1));
  rejoin(a);
  EXPECT_THAT(a.peer->heard<control::Release>(), SizeIs(1));
  EXPECT_THAT(status().workers, SizeIs(1));
  EXPECT_THAT(status().drains, ElementsAre(Field(&DrainReport::saved_bytes, 100)));
}

TEST_F(ServerTest, ADrainResumesFromTheJournalOrFromItsLeaver) {
  drain_a(10min);
  // The sample has failed, so the object is still unsafe after each restart.
  say(*a.peer, control::SendFailed{a.peer->heard<control::Send>().at(0).id, "reset"});
  join("new");
  run_for(1s);
  const DrainReport before = report();
  ASSERT_TRUE(before.first_byte_at);
  for (const bool has_journal : {true, false}) {
    has_journal ? a.join.record.clear() : committed.clear();
    restart();
    rejoin(b);
    rejoin(a);
    run_for(2s);
    EXPECT_THAT(status().drains, SizeIs(1));
    EXPECT_EQ(report().noticed_at, before.noticed_at);
    EXPECT_EQ(report().first_byte_at, before.first_byte_at);
    EXPECT_THAT(a.peer->heard<control::SetState>(),
                Not(Contains(Field(&control::SetState::state, WorkerState::holding))));
    EXPECT_THAT(a.peer->heard<control::Send>(), SizeIs(1));
  }
}

TEST_F(ServerTest, TheJournalKeepsAllOfALeaversObjectsAndNoneOfAnEarlierDrain) {
  // A release whose pages and reports had separate commits may have left this behind.
  const std::vector<ObjectInfo> stale{{"of a drain that never opened", 1}};
  const journal::Record page = journal::encode_page(1, 0, stale);
  committed[page.key] = page.value;
  restart();
  rejoin(a);
  control::Held more;
  for (std::uint64_t n = 1; n < 10'000; ++n) more.objects.push_back({std::to_string(n), n, 1});
  ask(*a.peer, more);
  run_for(2s);
  drain_a(10min);

  a.port_refuses = true;
  restart();
  run_for(3s);
  EXPECT_THAT(report().lost_keys, SizeIs(10'000));
  EXPECT_THAT(report().lost_keys, Not(Contains(stale[0].key)));
}

TEST_F(ServerTest, ARemovalThatEveryHolderHearsDoesNotWaitForTheDisk) {
  disk = Disk::slow;
  EXPECT_NO_THROW(std::ignore = ask(control::Remove{"k"}).answer<Done>());
  EXPECT_THAT(a.peer->heard<control::Erase>(), SizeIs(1));
}

TEST_F(ServerTest, ARemovalThatWaitsForASlowDiskStallsNoHeartbeat) {
  reset(*a.peer);
  disk = Disk::slow;
  const Call removal = ask(control::Remove{"k"});
  b.peer->commands.clear();
  run_for(5s);
  EXPECT_FALSE(removal.is_answered());
  EXPECT_THAT(b.peer->heard<control::Alive>(), SizeIs(10));
  put(b, "other");

  finish_commit();
  EXPECT_NO_THROW(std::ignore = removal.answer<Done>());
  restart();
  rejoin(a);
  run_for(2s);
  EXPECT_THAT(keys(), IsEmpty());
}

TEST_F(ServerTest, ARemovalThatNeedsAFullDiskFailsUntilThereIsRoom) {
  reset(*a.peer);
  disk = Disk::full;
  for (const char* key : {"k", "k", "unknown"}) {
    const Call removal = ask(control::Remove{key});
    run_for(100ms);
    EXPECT_EQ(removal.answer<Failure>().code, Errc::io) << key;
  }
  disk = Disk::fast;
  run_for(2s);
  restart();
  rejoin(a);
  run_for(2s);
  EXPECT_THAT(keys(), IsEmpty());
}

TEST_F(ServerTest, AFailedInvariantDropsEverythingAndTheWorkersRebuildIt) {
  drain_a(10min);
  // Time that goes back fails a check in the core.
  const Step failed = server->step(input::Received{b.peer->connection, {0, b.load}}, TimePoint{});
  EXPECT_EQ(server->core(), nullptr);
  EXPECT_EQ(failed.wake_at, TimePoint{250ms});
  EXPECT_THAT(std::get<output::Log>(failed.outputs.at(0)).line, HasSubstr("internal error"));
  for (const Worker* worker : {&a, &b}) {
    EXPECT_THAT(failed.outputs, Contains(testing::VariantWith<output::Close>(
                                    Field(&output::Close::connection, worker->peer->connection))));
    worker->peer->is_open = false;
  }

  run_for(1s);
  for (Worker* worker : {&a, &b}) rejoin(*worker);
  run_for(2s);
  EXPECT_THAT(keys(), ElementsAre("k"));
  EXPECT_THAT(status().drains, ElementsAre(Field(&DrainReport::remaining_bytes, 100)));
  ask(control::Drain{{"a"}});
  run_for(1s);
  deliver(a.peer->heard<control::Send>().at(0), a, b);
  EXPECT_THAT(report().sent_to, ElementsAre(Pair("b", 100)));
}

TEST(ServerLimits, PastTheLimitOnClientsOnlyWorkersAreServed) {
  ServerHost host;
  ServerHost::Peer& first = host.connect();
  for (int client = 2; client < 4096; ++client) host.connect();
  EXPECT_NO_THROW(std::ignore = host.ask(control::List{}).answer<control::Listing>());
  const ServerHost::Call refused = host.ask(control::List{});
  EXPECT_THAT(refused.answer<Failure>().text, HasSubstr("at most 4096 clients"));
  EXPECT_TRUE(host.join("a").peer->is_open);
  EXPECT_THAT(host.status().workers, SizeIs(1));

  host.step(input::Closed{refused.peer->connection, "it has gone"});
  host.reset(first);
  EXPECT_NO_THROW(std::ignore = host.ask(control::List{}).answer<control::Listing>());
}

TEST_F(ServerTest, ALateMachineIdReachesTheStatusAndThePeers) {
  say(*a.peer, control::MachineIdentified{"i-1", {"zone-a"}});
  run_for(1s);
  EXPECT_EQ(status().workers.at(0).machine, "i-1");
  EXPECT_EQ(status().workers.at(0).zone, "zone-a");
  EXPECT_THAT(b.peer->heard<control::Peers>().back().peers,
              Contains(Field(&control::FallbackPeer::machine, "i-1")));
}

}  // namespace
}  // namespace sluice::server
