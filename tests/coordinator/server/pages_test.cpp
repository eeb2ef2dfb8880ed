// Batched requests and relayed values, against the Server in virtual time.

#include <gmock/gmock.h>

#include "tests/coordinator/server/server_host.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using State = ObjectLocation::State;

class Pages : public testing::Test, protected ServerHost {
 protected:
  // A put of objects of 10 bytes each.
  struct Page {
    const Peer* writer = nullptr;
    std::vector<ObjectInfo> objects;
  };

  Pages() { run_for(1s); }

  void TearDown() override {
    EXPECT_THAT(log, testing::Each(testing::Not(testing::HasSubstr("internal error"))));
  }

  Page begin(const std::vector<std::string>& names, std::uint32_t copies = 1) {
    control::BeginPutMany request{.worker = "a", .copies = copies};
    for (const std::string& key : names) request.items.push_back({key, 10});
    const Call call = ask(request);
    Page page{call.peer};
    std::uint64_t version = call.answer<control::Placement>().version;
    for (const std::string& key : names) page.objects.push_back({key, version++, 10, {}, copies});
    return page;
  }

  void store(const Worker& worker, std::vector<ObjectInfo> objects) {
    say(*worker.peer, control::Stored{{transfer::Origin::Kind::write}, std::move(objects)});
  }

  Call end(const Page& page, bool sent) {
    return ask(*page.writer, control::EndPut{page.objects.front().version, sent});
  }

  Call put_value(const std::string& key, const std::string& worker = "a") {
    return ask(control::BeginPut{.key = key, .size = 1, .worker = worker, .value = "v"});
  }

  ObjectLocation describe(const std::string& key) {
    return ask(control::Describe{key}).answer<ObjectLocation>();
  }

  static std::vector<std::string> erased_on(const Worker& worker) {
    std::vector<std::string> erased;
    for (const control::Erase& erase : worker.peer->heard<control::Erase>()) {
      for (const ObjectRef& object : erase.objects) erased.push_back(object.key);
    }
    return erased;
  }

  void kill_a() {
    a.port_refuses = true;
    reset(*a.peer);
    run_for(20ms);
  }

  Worker& a = join("a");
  Worker& b = join("b");
};

TEST_F(Pages, EachItemShowsWhenItIsStoredAndThePutEndsWithTheLast) {
  const Page page = begin({"x", "y"});
  EXPECT_EQ(status().workers.at(0).bytes, 20);
  const Call ended = end(page, true);
  store(a, {page.objects[1], page.objects[1]});
  EXPECT_THAT(keys(), ElementsAre("y"));
  EXPECT_EQ(status().workers.at(0).bytes, 20);
  EXPECT_FALSE(ended.is_answered());
  store(a, {page.objects[0]});
  EXPECT_NO_THROW(std::ignore = ended.answer<control::Done>());
}

TEST_F(Pages, TheLastItemOfAKeyStaysWhicheverArrivesFirst) {
  const Page page = begin({"x", "x"});
  store(a, {page.objects[1], page.objects[0]});
  EXPECT_EQ(describe("x").object, page.objects[1]);
  EXPECT_THAT(erased_on(a), ElementsAre("x"));
}

TEST_F(Pages, ALaterPutOrRemovalOvertakesOnlyItsOwnKey) {
  put(b, "removed");
  const Page page = begin({"removed", "overwritten", "kept"});
  ask(control::Remove{"removed"});
  put(b, "overwritten");
  b.port_refuses = true;
  reset(*b.peer);
  run_for(20ms);
  store(a, page.objects);
  EXPECT_THAT(keys(), ElementsAre("kept"));
  EXPECT_EQ(describe("overwritten").state, State::lost);
  EXPECT_THAT(erased_on(a), ElementsAre("removed", "overwritten"));
}

TEST_F(Pages, AWriterThatGivesUpLearnsWhatIsStoredAndTheRestIsErased) {
  const Page page = begin({"both", "one", "late"}, 2);
  store(a, {page.objects[0], page.objects[1]});
  store(b, {page.objects[0]});
  EXPECT_THAT(end(page, false).answer<control::Outcomes>().items, ElementsAre(true, false, false));
  store(a, {page.objects[2]});
  EXPECT_THAT(keys(), ElementsAre("both"));
  EXPECT_THAT(erased_on(a), ElementsAre("one", "late"));
  EXPECT_EQ(status().workers.at(0).bytes, 10);
}

TEST_F(Pages, NothingCountsAsStoredOnceItsWorkerHasDied) {
  const Page partly = begin({"x", "y"});
  const Page wholly = begin({"v", "w"});
  store(a, {partly.objects[0], wholly.objects[0], wholly.objects[1]});
  kill_a();
  EXPECT_THAT(end(partly, false).answer<control::Outcomes>().items, ElementsAre(false, false));
  EXPECT_EQ(end(wholly, true).answer<control::Failure>().code, Errc::unreachable);
}

TEST_F(Pages, EveryItemCountsTowardTheLimitOnOpenPuts) {
  const Page page = begin(std::vector<std::string>(control::kPageObjects, "x"));
  EXPECT_EQ(ask(*page.writer, control::BeginPut{"y"}).answer<control::Failure>().code,
            Errc::refused);
}

TEST_F(Pages, ReadsTellLostFromAbsent) {
  put(a, "lost");
  const ObjectInfo kept = put(b, "kept");
  kill_a();
  const auto found =
      ask(control::LocateMany{{"never", "lost", "kept"}}).answer<control::Locations>();
  EXPECT_EQ(found.items.at(0).state, State::absent);
  EXPECT_EQ(found.items.at(1).state, State::lost);
  EXPECT_EQ(found.items.at(2).version, kept.version);
  EXPECT_EQ(found.holders.at(found.items.at(2).holder), b.join.address);
  EXPECT_TRUE(ask(control::Locate{"lost"}).answer<control::Failure>().is_lost);
  EXPECT_FALSE(ask(control::Locate{"never"}).answer<control::Failure>().is_lost);
}

TEST_F(Pages, ARemovalOfManyWaitsForTheJournalIfAnyKeyNeedsIt) {
  put(a, "x");
  put(b, "y");
  run_for(1s);
  reset(*b.peer);
  disk = Disk::slow;
  const Call removal = ask(control::RemoveMany{{"x", "y", "x"}});
  EXPECT_FALSE(removal.is_answered());
  finish_commit();
  EXPECT_THAT(removal.answer<control::Outcomes>().items, ElementsAre(true, true, false));
}

TEST_F(Pages, RequestsWaitForTheWorkersAfterARestart) {
  put(a, "x");
  run_for(1s);
  restart();
  const std::vector calls{ask(control::LocateMany{{"x"}}), ask(control::Describe{"x"}),
                          ask(control::BeginPutMany{{{"y", 1}}}), ask(control::RemoveMany{{"x"}})};
  for (const Call& call : calls) EXPECT_FALSE(call.is_answered());
  rejoin(a);
  run_for(3s);
  EXPECT_EQ(calls[0].answer<control::Locations>().items.at(0).state, State::stored);
  EXPECT_THAT(calls[3].answer<control::Outcomes>().items, ElementsAre(true));
}

TEST_F(Pages, OwnStoresAreAskedOnceForEachRequest) {
  put(a, "known");
  reset(*b.peer);
  b.join.has_own_store = true;
  rejoin(b);
  ask(control::LocateMany{{"x", "known", "y"}});
  ask(control::RemoveMany{{"x", "known"}});
  ask(control::List{.after = "p1", .prefix = "p", .is_first = true});
  ask(control::List{.after = "p2", .prefix = "p"});
  const auto finds = b.peer->heard<control::Find>();
  ASSERT_THAT(finds, SizeIs(3));
  EXPECT_THAT(finds[0].keys, ElementsAre("x", "y"));
  EXPECT_THAT(finds[1].keys, ElementsAre("x", "known"));
  EXPECT_TRUE(finds[1].for_removal);
  EXPECT_EQ(finds[2].prefix, "p");
}

TEST_F(Pages, ARelayedPutIsAnsweredOnceItIsStored) {
  const Call call = put_value("x");
  const control::Store order = a.peer->heard<control::Store>().at(0);
  EXPECT_EQ(order.value, "v");
  EXPECT_FALSE(call.is_answered());
  store(a, {order.object});
  EXPECT_NO_THROW(std::ignore = call.answer<control::Done>());
  EXPECT_EQ(describe("x").object, order.object);
}

TEST_F(Pages, TheWriterTakesOverARelayThatIsNotReported) {
  const Call call = put_value("x");
  run_for(1s);
  const ObjectInfo object = a.peer->heard<control::Store>().at(0).object;
  EXPECT_EQ(call.answer<control::Placement>().version, object.version);
  store(a, {object});
  EXPECT_NO_THROW(std::ignore = end({call.peer, {object}}, true).answer<control::Done>());
}

TEST_F(Pages, ARelayToAWorkerThatDiesIsNotAcknowledged) {
  const Call call = put_value("x");
  kill_a();
  EXPECT_NO_THROW(std::ignore = call.answer<control::Placement>());
  EXPECT_THAT(keys(), IsEmpty());
}

TEST_F(Pages, RelaysAreBoundedAndSpareAnOlderWorker) {
  const Worker& old = join("old");
  EXPECT_TRUE(put_value("x", "old").is_answered());
  EXPECT_THAT(old.peer->heard<control::Store>(), IsEmpty());

  for (int i = 0; i < 64; ++i) EXPECT_FALSE(put_value("x").is_answered());
  EXPECT_NO_THROW(std::ignore = put_value("x").answer<control::Placement>());
  EXPECT_THAT(a.peer->heard<control::Store>(), SizeIs(64));
}

}  // namespace
}  // namespace sluice::server
