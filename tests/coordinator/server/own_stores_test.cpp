#include <gmock/gmock.h>

#include "tests/coordinator/server/server_host.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;

struct OwnStoresTest : testing::Test {
  OwnStoresTest() {
    worker.join.has_own_store = true;
    host.reset(*worker.peer);
    host.rejoin(worker);
    worker.answers_syncs = false;
  }

  ServerHost host;
  ServerHost::Worker& worker = host.join("a");
};

TEST_F(OwnStoresTest, AKeyIsNotCalledAbsentWhileAStoreIsSilent) {
  ServerHost::Peer& client = host.connect();
  const auto call = host.ask(client, control::Locate{"k"});
  for (int seconds = 0; seconds < 16; ++seconds) {
    EXPECT_EQ(call.is_answered(), seconds >= 15);
    host.say(client, control::Alive{});
    host.run_for(1s);
  }
  EXPECT_EQ(call.answer<control::Failure>().code, Errc::unreachable);
  EXPECT_THAT(call.answer<control::Failure>().text, testing::HasSubstr("store of worker a"));
}

TEST_F(OwnStoresTest, AWorkerThatResumesIsAskedAgain) {
  const auto call = host.ask(control::Locate{"k"});
  host.reset(*worker.peer);
  host.rejoin(worker);
  host.say(*worker.peer, control::Synced{});
  ASSERT_EQ(worker.peer->heard<control::Find>().size(), 1);
  host.say(*worker.peer, control::StoreChanged{.written = {{"k", 3, 10}}});
  EXPECT_FALSE(call.is_answered());
  host.say(*worker.peer, control::Synced{});
  EXPECT_EQ(call.answer<control::Location>().version, 3);
}

TEST_F(OwnStoresTest, ALookupEndsWithItsWorker) {
  const auto call = host.ask(control::Locate{"k"});
  worker.port_refuses = true;
  host.reset(*worker.peer);
  host.run_for(1s);
  EXPECT_EQ(call.answer<control::Failure>().code, Errc::not_found);
}

TEST_F(OwnStoresTest, AKeyThatIsWrittenAgainOutlivesItsRemovalAndARestart) {
  worker.answers_syncs = true;
  const ObjectInfo object{"k", 0, 10};
  host.say(*worker.peer, control::StoreChanged{.written = {object}});
  std::ignore = host.ask(control::Remove{"k"}).answer<control::Done>();
  host.say(*worker.peer, control::StoreChanged{.written = {object}});
  host.run_for(1s);

  host.restart();
  worker.objects = {object};
  host.rejoin(worker);
  host.run_for(2s);
  EXPECT_EQ(host.keys(), std::vector<std::string>{"k"});
}

TEST_F(OwnStoresTest, ACopyThatCrossesAnErasureIsErasedToo) {
  const ObjectInfo object{"k", 0, 10};
  host.say(*worker.peer, control::StoreChanged{.written = {object}});
  host.say(*worker.peer, control::StoreChanged{.erased = {ref_of(object)}});
  const ServerHost::Worker& receiver = host.join("b");
  host.say(*receiver.peer, control::Stored{{transfer::Origin::Kind::drain, 1}, {object}});
  EXPECT_EQ(receiver.peer->heard<control::Erase>().size(), 1);
}

TEST_F(OwnStoresTest, TwoValuesOfOneKeyAreLogged) {
  host.put(host.join("b"), "state");
  host.say(*worker.peer, control::StoreChanged{.written = {{"state", 0, 10}}});
  EXPECT_THAT(host.log, testing::Contains(testing::HasSubstr("a key names one object")));
}

}  // namespace
}  // namespace sluice::server
