#include <future>

#include "tests/coordinator/server/fleet.h"
#include "transfer/client/blocking_transfer.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/session.h"

namespace sluice::test {
namespace {

// A put that the test takes through its steps by hand.
class SlowPut {
 public:
  SlowPut(const Endpoint& coordinator, std::uint64_t seed)
      : bytes_(pattern(100, seed)), session_(coordinator) {
    place_ = session_.call<control::Placement>(control::BeginPut{"k", bytes_.size()});
  }

  void finish() {
    const PutItem item{"k", bytes_};
    control::BlockingTransfer({}).deliver(place_.address, place_.version, {&item, 1});
    session_.call(control::EndPut{place_.version, true});
  }

 private:
  std::vector<std::byte> bytes_;
  control::Session session_;
  control::Placement place_;
};

class Protocol : public Fleet {
 protected:
  // Sends one frame on a new connection, and returns the failure that comes back.
  control::Failure failure_for(const transfer::Frame& frame) {
    std::promise<control::Message> answer;
    transfer::Loop loop({}, {});
    std::unique_ptr<transfer::Channel> channel;
    loop.connect(
        coordinator->endpoint(),
        [&](std::unique_ptr<transfer::Channel> connected) {
          channel = std::move(connected);
          channel->start([&](auto reply) { answer.set_value(control::decode(reply).message); },
                         [](const Error&) {});
          channel->send(frame);
        },
        [](const Error& error) { ADD_FAILURE() << error.what(); });
    auto future = answer.get_future();
    const bool answered = future.wait_for(kPatience) == std::future_status::ready;
    loop.stop();
    return answered ? std::get<control::Failure>(future.get()) : control::Failure{};
  }
};

TEST_F(Protocol, OfTwoRacingPutsTheLaterOneStays) {
  add("a");
  SlowPut first(coordinator->endpoint(), 1);
  SlowPut second(coordinator->endpoint(), 2);
  EXPECT_EQ(status_of("a").bytes, 200);
  second.finish();
  first.finish();
  EXPECT_EQ(client->get("k"), pattern(100, 2));
  EXPECT_EQ(status_of("a").bytes, 100);
}

TEST_F(Protocol, ALateCommitDoesNotBringBackARemovedKey) {
  add("a");
  client->put("k", pattern(100, 1));
  SlowPut late(coordinator->endpoint(), 2);
  EXPECT_EQ(client->get("k"), pattern(100, 1));
  EXPECT_TRUE(client->remove("k"));
  late.finish();
  EXPECT_TRUE(client->list().empty());
}

TEST_F(Protocol, APutUnderWayKeepsItsWorkerAndIsSaved) {
  add("a");
  SlowPut put(coordinator->endpoint(), 1);
  add("b");
  client->drain({"a"});
  EXPECT_EQ(workers["a"]->wait_for(100ms), std::nullopt);
  put.finish();
  expect_released("a");
  EXPECT_EQ(client->get("k"), pattern(100, 1));
}

TEST_F(Protocol, AClientThatGoesGivesItsRoomBack) {
  add("a");
  {
    const SlowPut put(coordinator->endpoint(), 1);
    EXPECT_EQ(status_of("a").bytes, 100);
  }
  EXPECT_TRUE(eventually([&] { return status_of("a").bytes == 0; }));
}

TEST_F(Protocol, BadFramesGetTheirCauseAndHarmNobodyElse) {
  using testing::HasSubstr;
  add("a");
  fill("a", 1, 10);
  EXPECT_THAT(failure_for({~0ULL, ~0ULL}).text, HasSubstr("malformed"));
  EXPECT_THAT(failure_for(control::encode(control::Locate{""}, 1)).text, HasSubstr("empty"));
  EXPECT_THAT(failure_for(control::encode(control::Load{})).text, HasSubstr("has not joined"));
  EXPECT_THAT(failure_for(control::encode(control::Unknown{}, 1)).text, HasSubstr("too old"));
  EXPECT_THAT(failure_for(control::encode(control::EndPut{}, 1)).text, HasSubstr("no such put"));
  EXPECT_THAT(failure_for(control::encode(control::ReadMore{}, 1)).text, HasSubstr("no more"));
  expect_intact();
}

TEST_F(Protocol, SilentPeersAreGivenUpAndIdleOnesAreNot) {
  add("idle");
  control::Session frozen(coordinator->endpoint(), {}, {}, control::Session::Heartbeats::off);
  frozen.call<control::Placement>(control::BeginPut{"never ended", 100});
  SlowPut slow(coordinator->endpoint(), 1);
  control::Session silent(coordinator->endpoint(), {}, {}, control::Session::Heartbeats::off);
  silent.call(control::Join{1, "silent", "", 1, coordinator->endpoint()});
  EXPECT_EQ(client->status().workers.size(), 2);
  EXPECT_TRUE(eventually([&] { return status_of("silent").name.empty(); }));
  EXPECT_TRUE(eventually([&] { return status_of("idle").bytes == 100; }));
  slow.finish();
}

TEST_F(Protocol, ANameIsTakenOnlyWhileItsWorkerLives) {
  add("a");
  EXPECT_TRUE(fails(Errc::refused, "name", [&] { add("a"); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, "control characters", [&] { add("a\x1b"); }));
  workers.erase("a");
  ASSERT_TRUE(eventually([&] { return client->status().workers.empty(); }));
  add("a");
  EXPECT_EQ(client->status().workers.size(), 1);
}

TEST_F(Protocol, ASecretAdmitsOnlyThoseWhoShareIt) {
  const Security security{.secret = "a secret that is long enough for a test"};
  restart({.security = security});
  for (const char* name : {"a", "b"}) {
    WorkerOptions options = options_for(name);
    options.security = security;
    add(options);
  }
  fill("a", 5, kMiB);
  client->drain({"a"});
  expect_released("a");
  expect_intact();

  EXPECT_THROW(add("stranger"), Error);
  EXPECT_THROW(Client(coordinator->endpoint(), {.secret = security.secret + "!"}), Error);
}

TEST_F(Protocol, AWildcardAddressIsReplacedByTheRouteToTheCoordinator) {
  WorkerOptions options = options_for("a");
  options.advertise = Endpoint{"0.0.0.0", 0};
  add(options);
  control::Session session(coordinator->endpoint());
  const Endpoint address = session.call<control::Placement>(control::BeginPut{"k"}).address;
  EXPECT_EQ(session.reach(address).host, "127.0.0.1");
  EXPECT_NE(address.port, 0);
}

}  // namespace
}  // namespace sluice::test
