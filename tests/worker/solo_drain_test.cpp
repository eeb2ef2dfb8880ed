#include "worker/agent/solo_drain.h"

#include <random>

#include <gmock/gmock.h>

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

struct Peer {
  std::uint64_t room = 0;
  bool alive = true;
  std::set<std::uint64_t> versions;
};

control::FallbackPeer fallback_peer(std::uint16_t port, std::uint64_t bytes = 0,
                                    bool parking = false) {
  return {{.port = port}, bytes, parking};
}

class Alone : public testing::Test {
 protected:
  void hold(std::uint64_t size, std::optional<Duration> recompute = {}) {
    objects.push_back({"k", objects.size(), size, recompute});
  }

  std::optional<Errc> deliver(const SoloDrain::Send& send) {
    Peer& peer = peers[send.peer.port];
    if (!peer.alive) return Errc::unreachable;
    std::optional<Errc> error;
    for (const ObjectRef& object : send.objects) {
      const std::uint64_t size = objects[object.version].size;
      if (peer.versions.contains(object.version)) continue;
      if (size > peer.room) {
        error = Errc::no_room;
        continue;
      }
      peer.room -= size;
      peer.versions.insert(object.version);
    }
    return error;
  }

  bool run(int steps = 2000) {
    for (; steps > 0 && !solo.is_confirmed(); --steps) {
      now += 10ms;
      if (solo.needs_round(now)) {
        solo.begin_round(objects, deadline, now);
        ++rounds;
      }
      for (const auto& send : solo.next_sends(now)) solo.end_send(send.number, deliver(send));
    }
    return solo.is_confirmed();
  }

  SoloDrain solo;
  TimePoint now;
  TimePoint deadline = now + 1h;
  int rounds = 0;
  std::vector<ObjectInfo> objects;
  std::map<std::uint16_t, Peer> peers;
};

TEST_F(Alone, FollowsThePlanThenUsesMemoryAndLastParking) {
  for (int i = 0; i < 6; ++i) hold(10);
  peers = {{1, {100}}, {2, {30}}, {3, {100}}};
  solo.set_plan({fallback_peer(1, 20)});
  solo.set_peers({fallback_peer(3, 0, true), fallback_peer(2)});
  ASSERT_TRUE(run());
  EXPECT_EQ(peers[1].versions.size(), 2);
  EXPECT_EQ(peers[2].versions.size(), 3);
  EXPECT_EQ(peers[3].versions.size(), 1);
}

TEST_F(Alone, KeepsThePeersThatARestartedCoordinatorHasNotHeardFromYet) {
  hold(10);
  peers = {{1, {0}}, {2, {100}}};
  solo.set_peers({fallback_peer(1), fallback_peer(2)});
  for (int restarts = 0; restarts < 2; ++restarts) {
    solo.inherit_peers();
    solo.set_peers({fallback_peer(1)});
  }
  EXPECT_TRUE(run());

  hold(10);
  solo.drop_inherited_peers();
  solo.abandon_round();
  EXPECT_FALSE(run());
}

TEST_F(Alone, SavesTheMostValuableAndDoesNotCallThatDone) {
  hold(10, 1s);
  hold(10);
  hold(10, 9s);
  peers[1].room = 20;
  solo.set_peers({fallback_peer(1)});
  EXPECT_FALSE(run());
  EXPECT_THAT(peers[1].versions, ElementsAre(1, 2));
}

TEST_F(Alone, ALeaverWithoutRoomAsksLessOftenButMoreOftenNearItsDeadline) {
  hold(10);
  deadline = now + 2min;
  solo.set_peers({fallback_peer(1)});
  EXPECT_FALSE(run(60s / 10ms));
  EXPECT_EQ(rounds, 7);  // after 0, 1, 3, 7, 15, 31 and 47 s
  EXPECT_FALSE(run(57s / 10ms));
  peers[1].room = 10;
  EXPECT_TRUE(run(2s / 10ms));
}

TEST_F(Alone, WaitsForTheCoordinatorsSendsAndChecksThem) {
  hold(10);
  peers = {{1, {100}}, {2, {100}}};
  solo.set_peers({fallback_peer(2)});
  const auto number = solo.watch({.port = 1}, {{"k", 0}});
  EXPECT_FALSE(run());
  EXPECT_TRUE(peers[2].versions.empty());

  solo.end_send(number, {});
  peers[1].alive = false;
  EXPECT_TRUE(run());
  EXPECT_THAT(peers[2].versions, ElementsAre(0));
}

TEST_F(Alone, AnOfferThatMayHaveCarriedTheBytesIsNoConfirmation) {
  hold(10);
  peers[1].room = 100;
  solo.end_send(solo.watch({.port = 1}, {{"k", 0}}), Errc::cancelled);
  EXPECT_FALSE(run(1));
  EXPECT_THAT(peers[1].versions, ElementsAre(0));
  EXPECT_TRUE(run(1));
}

TEST_F(Alone, EndsWithEveryObjectOnOneLivePeer) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    solo = {};
    objects.clear();
    for (int i = 0; i < 50; ++i) hold(random() % (4 << 20));
    peers = {{1, {random() % (100 << 20)}}, {2, {random() % (100 << 20)}}, {3, {200 << 20}}};
    solo.set_plan({fallback_peer(1, random() % (100 << 20))});
    solo.set_peers({fallback_peer(1), fallback_peer(2), fallback_peer(3, 0, true)});
    ASSERT_FALSE(run(1));
    Peer& dying = peers[static_cast<std::uint16_t>(1 + random() % 2)];
    dying = {.alive = false};
    ASSERT_TRUE(run()) << seed;

    std::multiset<std::uint64_t> all;
    for (const auto& [port, peer] : peers) all.insert(peer.versions.begin(), peer.versions.end());
    for (const ObjectInfo& object : objects) ASSERT_EQ(all.count(object.version), 1) << seed;
  }
}

}  // namespace
}  // namespace sluice::worker
