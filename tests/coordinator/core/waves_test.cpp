// What happens when not everything has a good place: triage, risk hints, parking and relays.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/coordinator/core/scenes.h"

namespace sluice::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

WorkerSpec disk() {
  WorkerSpec spec = peer("disk", 500 * kGB);
  spec.parking = true;
  return spec;
}

TEST(Triage, EveryLeaversIrreplaceableObjectsComeFirst) {
  WorkerSpec early = leaver("early", 0, 0s, 30s);
  early.objects = {{200, 100 * kMB, 1h}};
  const Outcome outcome =
      simulate({.workers = {early, leaver("late", 8 * kGB), peer("b", 10 * kGB)}});
  EXPECT_EQ(outcome.totals.lost_irreplaceable_bytes, 0);
  EXPECT_EQ(outcome.totals.lost_bytes, 18 * kGB);
}

TEST(Triage, OnASharedLinkIrreplaceableObjectsComeFirst) {
  Scenario scenario{.workers = {peer("stay", 200 * kGB)}};
  for (const char* name : {"a", "b", "c", "d"}) {
    scenario.workers.push_back(leaver(name, 6 * kGB, 0s, 30s));
    scenario.workers.back().objects.push_back({200, 100 * kMB, 10s});
  }
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.totals.lost_irreplaceable_bytes, 0);
  EXPECT_GT(outcome.totals.moved_bytes, 29 * kGB);
}

TEST(Triage, WorthIsPerSecondOfLinkOrPerByteOfRoomWhicheverIsShort) {
  // A small object is worth twice as much for its room, but half as much for its time.
  WorkerSpec a = leaver("a", 0, 1s, 20s);
  a.per_object = 30ms;
  a.objects = {{25, kGB, 10s}, {1000, 10 * kMB, 200ms}};
  const DrainReport link_short = drain_of(simulate({.workers = {a, peer("b", 64 * kGB)}}), "a");
  EXPECT_GE(link_short.saved_bytes, 19 * kGB);
  EXPECT_GT(link_short.lost_objects, 950);

  a.grace = 120s;
  const DrainReport room_short = drain_of(simulate({.workers = {a, peer("b", 10 * kGB)}}), "a");
  EXPECT_EQ(room_short.lost_objects, 25);
}

TEST(RiskHints, AHintedWorkerGetsOnlyWhatTheOthersHaveNoRoomFor) {
  WorkerSpec risky = peer("risky", 64 * kGB);
  risky.at_risk_from = 0s;
  const Outcome outcome =
      simulate({.workers = {leaver("a", 10 * kGB), risky, peer("b", 20 * kGB, 13 * kGB)}});
  EXPECT_THAT(drain_of(outcome, "a").sent_to,
              ElementsAre(Pair("b", 7 * kGB), Pair("risky", 3 * kGB)));
}

// Once a is sending, b has the least slack, and so has the first choice of room.
Outcome wave_with_a_small_replacement(std::uint64_t older_room,
                                      std::optional<Duration> second_joins_at) {
  WorkerSpec first = replacement("first", 10s);
  first.memory = 11 * kGB;
  return simulate(
      {.workers = {leaver("a", 10 * kGB, 0s, 61s), leaver("b", 8 * kGB, 0s, 60s),
                   peer("older", older_room), first, replacement("second", second_joins_at)}});
}

TEST(Replacements, KeepTheirRoomWhileALeaverThatHoldsHasOtherRoom) {
  const Outcome outcome = wave_with_a_small_replacement(10 * kGB, 30s);
  EXPECT_THAT(drain_of(outcome, "a").sent_to, ElementsAre(Pair("first", 10 * kGB)));
  EXPECT_THAT(drain_of(outcome, "b").sent_to, ElementsAre(Pair("second", 8 * kGB)));
}

TEST(Replacements, LeaveNoRoomUnusedIfNoOtherComes) {
  EXPECT_EQ(wave_with_a_small_replacement(7 * kGB, std::nullopt).totals.lost_bytes, 0);
}

TEST(Parking, IsNotUsedIfTheReplacementComesInTime) {
  const Outcome outcome =
      simulate({.workers = {leaver("a", 20 * kGB), disk(), replacement("new", 70s)}});
  EXPECT_THAT(drain_of(outcome, "a").sent_to, ElementsAre(Pair("new", 20 * kGB)));
}

TEST(Parking, SavesAWholeFleetAndHandsItBack) {
  WorkerSpec small = replacement("small", 200s);
  small.memory = 15 * kGB;
  Scenario scenario{.workers = {leaver("a", 20 * kGB), leaver("b", 20 * kGB), disk(), small}};
  const Outcome partly = simulate(scenario);
  EXPECT_EQ(bytes_on(partly, "small"), 15 * kGB);
  EXPECT_EQ(bytes_on(partly, "disk"), 25 * kGB);

  scenario.workers.push_back(replacement("large", 300s));
  const Outcome wholly = simulate(scenario);
  EXPECT_EQ(bytes_on(wholly, "disk"), 0);
  EXPECT_EQ(wholly.totals.lost_bytes, 0);
  EXPECT_EQ(wholly.totals.moved_bytes, 80 * kGB);
}

TEST(Parking, HandsBackEvenlyToReplacementsThatJoinInTurn) {
  for (const bool announced : {false, true}) {
    Scenario scenario{.workers = {leaver("a", 240 * kMB, 0s, 120s, kMB), disk()}};
    for (const int n : {0, 1, 2}) {
      scenario.workers.push_back(replacement(std::to_string(n), 200s + n * (announced ? 10s : 2s)));
      if (!announced) scenario.workers.back().announced_at.reset();
    }
    const Outcome outcome = simulate(scenario);
    for (const char* name : {"0", "1", "2"}) {
      EXPECT_NEAR(static_cast<double>(bytes_on(outcome, name)), 80e6, 8e6) << announced;
    }
  }
}

TEST(Parking, DoesNotWaitLongForAReplacementThatNeverComes) {
  const Outcome outcome =
      simulate({.workers = {leaver("a", 2 * kGB), disk(), replacement("new", 130s),
                            replacement("never", {})}});
  EXPECT_EQ(bytes_on(outcome, "new"), 2 * kGB);
}

TEST(Relays, AreNotUsedWithNoReplacementExpected) {
  const Outcome outcome =
      simulate({.workers = {leaver("a", 10 * kGB), leaver("b", 10 * kGB, 40s)}});
  // Only the sample moves, before b has its notice.
  EXPECT_EQ(outcome.totals.moved_bytes, drain_of(outcome, "a").copied_early_bytes);
}

TEST(Relays, AreNotUsedIfTheReplacementComesInTime) {
  const Outcome outcome = simulate(
      {.workers = {leaver("a", 10 * kGB), leaver("b", 10 * kGB, 40s), replacement("new", 90s)}});
  EXPECT_EQ(bytes_on(outcome, "new"), 20 * kGB);
  EXPECT_LE(outcome.totals.moved_bytes, 20 * kGB + drain_of(outcome, "a").copied_early_bytes);
}

TEST(Relays, AreNotUsedIfParkingIsFastEnough) {
  const Outcome outcome =
      simulate({.workers = {leaver("a", 10 * kGB), leaver("b", 10 * kGB, 5s), disk()}});
  EXPECT_THAT(drain_of(outcome, "a").sent_to, ElementsAre(Pair("disk", 10 * kGB)));
  EXPECT_THAT(drain_of(outcome, "b").sent_to, ElementsAre(Pair("disk", 10 * kGB)));
}

TEST(Relays, GoToTheLatestDeadline) {
  const Outcome outcome = simulate({.workers = {leaver("a", 10 * kGB), leaver("b", kGB, 20s),
                                                leaver("c", kGB, 60s), replacement("new", 125s)}});
  // The rest is on b, which has had a sample from before its own notice.
  EXPECT_GE(drain_of(outcome, "a").sent_to.at("c"), 9 * kGB);
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
}

}  // namespace
}  // namespace sluice::sim
