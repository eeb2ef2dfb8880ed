#include "worker/agent/agent.h"

#include <set>

#include <gmock/gmock.h>

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::VariantWith;

constexpr WorkerId kId = 7;
constexpr transfer::Origin kFromSoloPeer{transfer::Origin::Kind::drain, control::kSoloSend | 8};

template <typename Kind>
auto is() {
  return VariantWith<Kind>(testing::_);
}

// Plays the agent's host and its coordinator, in virtual time.
class AgentTest : public testing::Test {
 protected:
  void step(Input input) {
    for (Output& output : agent.step(std::move(input), now)) {
      if (auto* transmit = std::get_if<output::Transmit>(&output)) {
        if (transmit->envelope.request != 0) last_request = transmit->envelope.request;
        sent.push_back(std::move(transmit->envelope.message));
      } else if (const auto* line = std::get_if<output::Log>(&output)) {
        lines.push_back(line->line);
      } else {
        if (const auto* dial = std::get_if<output::Connect>(&output)) connection = dial->connection;
        outputs.push_back(std::move(output));
      }
    }
  }

  // Removes and returns the entries of one kind.
  template <typename Kind, typename Variant>
  static std::vector<Kind> take_from(std::vector<Variant>& all) {
    std::vector<Kind> taken;
    for (const Variant& one : all) {
      if (const auto* match = std::get_if<Kind>(&one)) taken.push_back(*match);
    }
    std::erase_if(all, [](const Variant& one) { return std::holds_alternative<Kind>(one); });
    return taken;
  }
  template <typename Kind>
  std::vector<Kind> take() {
    return take_from<Kind>(outputs);
  }
  template <typename Kind>
  std::vector<Kind> take_sent() {
    return take_from<Kind>(sent);
  }

  void tell(control::Message message) {
    step(input::Received{connection, {0, std::move(message)}});
  }
  void answer(control::Message message = control::Done{}) {
    step(input::Received{connection, {last_request, std::move(message)}});
  }
  void pass(Duration time) {
    for (const TimePoint end = now + time; now < end;) {
      now += kTickInterval;
      step(input::Tick{});
    }
  }

  void start(bool parking = false) {
    step(input::Start{{.worker = kId, .name = "a", .memory = 100, .parking = parking}});
    step(input::Connected{connection});
  }
  // Takes the Join, and leaves the first Held page unanswered.
  void accept(std::uint64_t epoch = 1) {
    const control::RequestId join_request = last_request;
    tell(control::Alive{epoch});
    step(input::Received{connection, {join_request, control::Done{}}});
  }
  void join() {
    start();
    accept();
    answer();
    tell(control::Peers{{{{.port = 1}}}});
    sent.clear();
    outputs.clear();
  }
  void disconnect() { step(input::Disconnected{connection, {Errc::unreachable, "reset"}}); }
  void redial() {
    pass(kTickInterval);
    step(input::Connected{connection});
  }
  void rejoin(std::uint64_t epoch = 1) {
    disconnect();
    redial();
    accept(epoch);
    answer();
  }

  ObjectInfo hold() { return store.emplace_back(ObjectInfo{"k", store.size() + 1, 10}); }

  // Ends the sends that have begun, and returns whether there were any.
  bool end_sends() {
    const auto sends = take<output::StartSend>();
    for (const output::StartSend& send : sends) {
      for (const ObjectRef& object : send.objects) at_peers.insert(object.version);
      step(input::SendEnded{send.tag});
    }
    return !sends.empty();
  }
  void end_all_sends() {
    while (end_sends()) {
    }
  }
  void drain_alone() {
    step(Notice{"aws", 1min});
    pass(2s);
  }
  bool has_exited() { return !take<output::Exit>().empty(); }

  void put() {
    ASSERT_TRUE(agent.try_start_task({0s, 30}, now));
    step(input::Put{1, {"k", 10}, 10});
  }

  TimePoint now{1h};
  std::vector<ObjectInfo> store;
  Agent agent{{"10.0.0.1", 7420},
              [this](std::size_t part) -> std::optional<std::vector<ObjectInfo>> {
                if (part > 0) return std::nullopt;
                return store;
              }};
  ConnectionId connection = 0;
  control::RequestId last_request = 0;
  std::vector<control::Message> sent;
  Outputs outputs;
  std::vector<std::string> lines;
  std::set<std::uint64_t> at_peers;
};

TEST_F(AgentTest, TheHandshakeSendsNoticesBeforeObjects) {
  step(control::SourceHealth{"no route"});
  step(control::RiskHint{true});
  step(Notice{"aws", 1min});
  start();
  EXPECT_THAT(sent, ElementsAre(is<control::Join>()));
  accept();
  EXPECT_THAT(sent,
              ElementsAre(is<control::Join>(), is<Notice>(), is<control::RiskHint>(),
                          is<control::SourceHealth>(), is<control::Load>(), is<control::Held>()));
  EXPECT_THAT(take<output::Started>(), IsEmpty());
  answer();
  EXPECT_FALSE(take<output::Started>().at(0).error);
  EXPECT_FALSE(agent.admission(now).open);
}

TEST_F(AgentTest, AMachineIdThatComesDuringTheJoinPrecedesTheNotices) {
  start();
  step(Notice{"aws", 1min, true});
  step(control::MachineIdentified{"i-1"});
  accept();
  EXPECT_THAT(sent, ElementsAre(is<control::Join>(), is<control::MachineIdentified>(), is<Notice>(),
                                is<control::Load>(), is<control::Held>()));
}

TEST_F(AgentTest, LaterJoinsCarryTheFirstValidMachineId) {
  join();
  step(control::MachineIdentified{"no\nid"});
  EXPECT_THAT(sent, IsEmpty());
  step(control::MachineIdentified{"i-1"});
  step(control::MachineIdentified{"i-2", {"zone-a"}});
  rejoin();
  const control::Join later = take_sent<control::Join>().at(0);
  EXPECT_EQ(later.machine, "i-1");
  EXPECT_EQ(later.site.zone, "zone-a");
}

TEST_F(AgentTest, ARefusedFirstJoinIsFinal) {
  start();
  answer(control::Failure{Errc::refused, "the name is taken"});
  EXPECT_EQ(take<output::Started>().at(0).error.value().code(), Errc::refused);
  outputs.clear();
  pass(1min);
  EXPECT_THAT(outputs, IsEmpty());
}

TEST_F(AgentTest, WildcardsAreReplaced) {
  step(input::Start{{.worker = kId, .address = {"0.0.0.0", 9}}});
  step(input::Connected{connection, {"10.0.0.2", 5555}});
  EXPECT_EQ(take_sent<control::Join>().at(0).address, (Endpoint{"10.0.0.2", 9}));
  accept();
  tell(control::Send{1, {"0.0.0.0", 8}});
  EXPECT_EQ(take<output::StartSend>().at(0).peer, (Endpoint{"10.0.0.1", 8}));
}

TEST_F(AgentTest, HeldPagesGoOneAtATimeAndSyncWaitsForThem) {
  while (store.size() < control::kPageObjects + 2) hold();
  start();
  accept();
  EXPECT_THAT(take_sent<control::Held>(), SizeIs(1));
  tell(control::Erase{{{"k", 1}}});
  tell(control::Sync{});
  answer();
  EXPECT_THAT(take_sent<control::Held>().at(0).objects, ElementsAre(store[1]));
  EXPECT_THAT(take<output::Flush>(), IsEmpty());
  answer();
  step(input::Flushed{take<output::Flush>().at(0).connection});
  EXPECT_THAT(take_sent<control::Synced>(), SizeIs(1));
}

TEST_F(AgentTest, HeldPagesOfLongKeysAreShort) {
  for (int n = 100; n < 300; ++n)
    store.push_back({std::to_string(n) + std::string(4093, 'k'), 1, 1});
  start();
  accept();
  EXPECT_THAT(take_sent<control::Held>().at(0).objects, SizeIs(128));
  answer();
  EXPECT_THAT(take_sent<control::Held>().at(0).objects, SizeIs(72));
}

TEST_F(AgentTest, AReleaseMayPrecedeHeld) {
  start();
  tell(control::Alive{1});
  tell(control::Release{});
  EXPECT_TRUE(has_exited());
  EXPECT_FALSE(agent.try_start_task({}, now));
  EXPECT_FALSE(agent.accepts_solo_sends());
}

TEST_F(AgentTest, AParkingWorkerTakesNoTask) {
  start(true);
  accept();
  tell(Admission{});
  EXPECT_FALSE(agent.try_start_task({}, now));
}

TEST_F(AgentTest, LoadIsSentOnChangeAndEverySecond) {
  join();
  step(input::LoadChanged{});
  ASSERT_TRUE(agent.try_start_task({0s, 5}, now));
  step(input::LoadChanged{2});
  EXPECT_THAT(take_sent<control::Load>(), ElementsAre(control::Load{1, 5, 2}));
  pass(3s);
  EXPECT_THAT(take_sent<control::Load>(), SizeIs(3));
}

TEST_F(AgentTest, ASilentCoordinatorIsDialledAgain) {
  join();
  pass(10s - kTickInterval);
  EXPECT_THAT(outputs, IsEmpty());
  pass(2 * kTickInterval);
  EXPECT_THAT(outputs, ElementsAre(is<output::Disconnect>(), is<output::Connect>()));
}

TEST_F(AgentTest, ARejoinCarriesTheIdTheRecordAndTheLearntNotices) {
  join();
  step(Notice{"aws", 1min});
  tell(control::Fallback{{{"aws", 1min}, {"operator"}}});
  tell(control::Remember{"record"});
  sent.clear();
  rejoin();
  const control::Join again = take_sent<control::Join>().at(0);
  EXPECT_EQ(again.worker, kId);
  EXPECT_EQ(again.process, kId);
  EXPECT_EQ(again.last_epoch, 1);
  EXPECT_EQ(again.record, "record");
  EXPECT_THAT(again.learnt, ElementsAre(Notice{"operator"}));
  EXPECT_THAT(take_sent<Notice>(), ElementsAre(Notice{"aws", 1min - kTickInterval}));

  tell(control::SetState{WorkerState::running});
  rejoin();
  const control::Join staying = take_sent<control::Join>().at(0);
  EXPECT_THAT(staying.record, IsEmpty());
  EXPECT_THAT(staying.learnt, IsEmpty());
  EXPECT_THAT(lines, testing::Not(Contains(HasSubstr("cancelled"))));
}

TEST_F(AgentTest, AFallbackThatCrossesAWithdrawDoesNotBringTheNoticeBack) {
  join();
  step(Notice{"azure", 1min});
  step(control::Withdraw{"azure"});
  tell(control::Fallback{{{"azure", 1min}}});
  pass(5s);
  EXPECT_FALSE(has_exited());
  EXPECT_TRUE(agent.accepts_solo_sends());
}

TEST_F(AgentTest, OnlyANewEpochResetsTheGateAndTheReservation) {
  join();
  tell(Admission{.output_bytes = 5});
  rejoin(1);
  EXPECT_EQ(agent.admission(now).output_bytes, 5);
  EXPECT_THAT(take<control::Reserve>(), IsEmpty());
  rejoin(2);
  EXPECT_EQ(agent.admission(now), Admission{});
  EXPECT_EQ(take<control::Reserve>().at(0).bytes, 0);
}

TEST_F(AgentTest, AFormerEpochIsRefused) {
  join();
  rejoin(2);
  rejoin(1);
  tell(control::Release{});
  EXPECT_FALSE(has_exited());
  EXPECT_THAT(lines.back(), HasSubstr("replaced by a newer one"));
}

TEST_F(AgentTest, RepliesForAnEarlierConnectionAreDropped) {
  join();
  const ConnectionId earlier = connection;
  tell(control::Send{5});
  rejoin();
  tell(control::Send{6});
  for (const auto& send : take<output::StartSend>()) {
    step(input::SendEnded{send.tag, Error(Errc::unreachable, "reset")});
  }
  step(input::ProbeEnded{earlier});
  step(input::Flushed{earlier});
  EXPECT_THAT(take_sent<control::SendFailed>(), ElementsAre(Field(&control::SendFailed::send, 6)));
  EXPECT_THAT(take_sent<control::Probed>(), IsEmpty());
  EXPECT_THAT(take_sent<control::Synced>(), IsEmpty());
  EXPECT_THAT(take<output::AbortSends>(), IsEmpty());
}

TEST_F(AgentTest, ASoloCommitDuringSilenceDiscardsADelayedErase) {
  join();
  const ObjectInfo object = hold();
  now += 749ms;
  step(control::Stored{kFromSoloPeer, {object}});
  EXPECT_THAT(outputs, IsEmpty());
  sent.clear();

  now += 1ms;
  for (int round = 0; round < 3; ++round) step(control::Stored{kFromSoloPeer, {object}});
  tell(control::Erase{{{"k", 1}}});
  EXPECT_THAT(outputs, ElementsAre(is<output::Disconnect>()));
  redial();
  accept();
  EXPECT_THAT(take_sent<control::Stored>(), SizeIs(1));
}

TEST_F(AgentTest, ASoloOfferAmidDelayedMessagesDiscardsTheRest) {
  join();
  now += 3s;
  tell(control::Alive{1});
  step(input::SoloOffered{});
  tell(control::Erase{{{"k", 1}}});
  EXPECT_THAT(outputs, ElementsAre(is<output::Disconnect>()));
}

TEST_F(AgentTest, ADamagedObjectLosesItsWaitingReceipt) {
  join();
  disconnect();
  step(control::Stored{kFromSoloPeer, {{"k", 1, 10}}});
  step(control::Damaged{{"k", 1}});
  rejoin();
  EXPECT_THAT(take_sent<control::Stored>(), IsEmpty());
}

TEST_F(AgentTest, OnlyAnEmptyWorkerGivesUp) {
  join();
  hold();
  pass(11min);
  EXPECT_FALSE(has_exited());
  rejoin();
  store.clear();
  pass(10min);
  EXPECT_EQ(take<output::Exit>().at(0).reason, WorkerExit::disconnected);
}

TEST_F(AgentTest, APutBeginsStoresAndEnds) {
  join();
  put();
  answer(control::Placement{40});
  EXPECT_EQ(take<output::StoreResult>().at(0).object, (ObjectInfo{"k", 40, 10}));
  step(input::ResultStored{1});
  EXPECT_TRUE(take_sent<control::EndPut>().at(0).sent);
  answer();
  EXPECT_FALSE(take<output::PutEnded>().at(0).error);
  step(input::LoadChanged{});
  EXPECT_THAT(take_sent<control::Load>(), ElementsAre(control::Load{1, 20}));
}

TEST_F(AgentTest, APutThatDoesNotFitIsGivenUp) {
  join();
  put();
  answer(control::Placement{40});
  step(input::ResultStored{1, 3});
  EXPECT_FALSE(take_sent<control::EndPut>().at(0).sent);
  disconnect();
  EXPECT_EQ(take<output::PutEnded>().at(0).error.value().code(), Errc::no_room);
}

TEST_F(AgentTest, APutStartsAgainWhereverItsConnectionEnds) {
  join();
  put();
  rejoin();
  answer(control::Placement{40});
  rejoin();
  step(input::ResultStored{1});
  pass(kTickInterval);
  answer(control::Placement{41});
  step(input::ResultStored{1});
  rejoin();
  answer(control::Placement{42});
  step(input::ResultStored{1});
  answer();
  EXPECT_THAT(take_sent<control::EndPut>(), ElementsAre(Field(&control::EndPut::version, 41),
                                                        Field(&control::EndPut::version, 42)));
  EXPECT_FALSE(take<output::PutEnded>().at(0).error);
}

TEST_F(AgentTest, APutWaitsThirtySecondsForACoordinator) {
  join();
  put();
  pass(30s - kTickInterval);
  EXPECT_THAT(take<output::PutEnded>(), IsEmpty());
  pass(kTickInterval);
  EXPECT_EQ(take<output::PutEnded>().at(0).error.value().code(), Errc::unreachable);
}

TEST_F(AgentTest, ARequestThatIsNeverAnsweredEndsTheConnection) {
  join();
  put();
  for (int second = 0; second < 30; ++second) {
    tell(control::Alive{1});
    pass(1s);
  }
  EXPECT_THAT(outputs, ElementsAre(is<output::Disconnect>(), is<output::PutEnded>()));
}

TEST_F(AgentTest, ALeaverDrainsAloneAfterTwoFullSeconds) {
  join();
  hold();
  step(Notice{"aws", 1min});
  EXPECT_FALSE(agent.accepts_solo_sends());
  now += 200ms;
  tell(control::Alive{1});
  now += 50ms;
  step(input::Tick{});
  pass(1750ms);
  EXPECT_THAT(outputs, IsEmpty());
  pass(kTickInterval);
  EXPECT_EQ(std::get<output::StartSend>(outputs.at(0)).tag.id, control::kSoloSend | kId);
  end_sends();
  EXPECT_FALSE(has_exited());
  end_sends();
  EXPECT_EQ(take<output::Exit>().at(0).reason, WorkerExit::released);
}

TEST_F(AgentTest, APauseOfTheWorkerIsNoSilence) {
  join();
  step(Notice{"aws", 1h});
  now += 1min;
  pass(1s);
  EXPECT_THAT(outputs, IsEmpty());
}

TEST_F(AgentTest, ACoordinatorThatKeepsRefusingDoesNotPreventASoloDrain) {
  join();
  step(Notice{"aws", 1min});
  disconnect();
  for (int attempt = 0; attempt < 8; ++attempt) {
    redial();
    tell(control::Alive{2});
    tell(control::Failure{Errc::refused, "the name is taken"});
  }
  EXPECT_TRUE(has_exited());
}

TEST_F(AgentTest, TheCoordinatorsFirstWordEndsTheSoloDrain) {
  join();
  hold();
  tell(Admission{.output_bytes = 5});
  drain_alone();
  EXPECT_FALSE(agent.try_start_task({}, now));
  end_sends();
  tell(control::Alive{1});
  EXPECT_THAT(take<output::AbortSends>(), SizeIs(1));
  EXPECT_EQ(agent.admission(now), Admission{.output_bytes = 5});
  end_all_sends();
  EXPECT_FALSE(has_exited());
}

TEST_F(AgentTest, ACancelledLeaverForgetsWhereItSentThings) {
  join();
  hold();
  tell(control::Fallback{{{"aws", 1min}}, {{{.port = 2}, 10}}});
  drain_alone();
  EXPECT_EQ(take<output::StartSend>().at(0).peer.port, 2);
  step(control::Withdraw{"aws"});
  EXPECT_THAT(take<output::AbortSends>(), SizeIs(1));
  EXPECT_TRUE(agent.admission(now).open);
  step(Notice{"aws", 1min});
  EXPECT_EQ(take<output::StartSend>().at(0).peer.port, 1);
}

TEST_F(AgentTest, AResultCommittedAtTheLastMomentIsSaved) {
  join();
  hold();
  ASSERT_TRUE(agent.try_start_task({}, now));
  drain_alone();
  end_all_sends();
  EXPECT_FALSE(has_exited());

  hold();
  agent.end_task(0);
  step(input::LoadChanged{});
  EXPECT_FALSE(has_exited());
  end_all_sends();
  EXPECT_TRUE(has_exited());
  EXPECT_THAT(at_peers, ElementsAre(1, 2));
}

TEST_F(AgentTest, ANewResultIsSentWithoutAPause) {
  join();
  ASSERT_TRUE(agent.try_start_task({}, now));
  drain_alone();
  step(control::Stored{{}, {hold()}});
  EXPECT_THAT(take<output::StartSend>(), SizeIs(1));
}

TEST_F(AgentTest, AReaderKeepsALeaverOnlyUntilItsDeadline) {
  join();
  step(input::LoadChanged{1});
  drain_alone();
  pass(57s);
  EXPECT_FALSE(has_exited());
  pass(1s);
  EXPECT_TRUE(has_exited());
}

TEST_F(AgentTest, ALeaverStaysIfItsReceiverHasBecomeALeaver) {
  join();
  hold();
  drain_alone();
  end_sends();
  for (int tick = 0; tick < 400; ++tick) {
    for (const auto& send : take<output::StartSend>()) {
      step(input::SendEnded{send.tag, Error(Errc::no_room, "refused")});
    }
    pass(kTickInterval);
  }
  EXPECT_FALSE(has_exited());
}

TEST_F(AgentTest, ReportsTheTaskOfANoticeBeforeTheNotice) {
  step(input::Start{{.worker = kId, .name = "a", .memory = 100}, true});
  step(input::Connected{connection});
  accept();
  answer();
  step(input::CheckpointExpected{40});
  EXPECT_EQ(take_sent<control::Load>().back(), (control::Load{.checkpoint_bytes = 40}));
  sent.clear();

  step(Notice{"aws", 1min});
  step(Notice{"signal", 30s});
  ASSERT_THAT(sent, ElementsAre(is<control::Load>(), is<Notice>(), is<Notice>()));
  EXPECT_EQ(take_sent<control::Load>()[0], (control::Load{.tasks = 1, .task_output_bytes = 40}));
  EXPECT_THAT(take<output::NoticeBegan>(), SizeIs(1));
  EXPECT_EQ(agent.notice().value().source, "signal");
  EXPECT_EQ(agent.notice().value().deadline, now + 30s);
}

TEST_F(AgentTest, GivesTheEarliestOfItsOwnAndItsLearntNotices) {
  join();
  tell(control::Fallback{{{"operator", 1min, false, true}}});
  EXPECT_TRUE(agent.notice().value().deadline_is_firm);
  step(Notice{"gcp", 2min});
  EXPECT_EQ(agent.notice().value().source, "operator");
  EXPECT_FALSE(agent.notice().value().deadline_is_firm);
  tell(control::SetState{WorkerState::running});
  EXPECT_THAT(take<output::NoticeEnded>(), IsEmpty());
  step(control::Withdraw{"gcp"});
  EXPECT_THAT(take<output::NoticeEnded>(), SizeIs(1));
  EXPECT_EQ(agent.state(), WorkerState::running);
}

TEST_F(AgentTest, StopsTasksOnlyOnceItDrainsAndTakesNoMore) {
  join();
  step(Notice{"aws", 1min});
  tell(Admission{.open = false});
  tell(Admission{.within = 1s});
  tell(control::SetState{WorkerState::draining});
  EXPECT_THAT(take<output::StopTasks>(), IsEmpty());
  pass(1500ms);
  EXPECT_THAT(take<output::StopTasks>(), SizeIs(1));
}

TEST_F(AgentTest, DoesNotGiveUpWhileItsOwnStoreHasObjects) {
  join();
  step(control::StoreChanged{.unreported = {10, 1}});
  disconnect();
  pass(11min);
  EXPECT_FALSE(has_exited());
}

}  // namespace
}  // namespace sluice::worker
