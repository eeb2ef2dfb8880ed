// Spare copies, in virtual time.

#include <gtest/gtest.h>

#include "tests/coordinator/core/puppet_host.h"
#include "tests/coordinator/core/scenes.h"

namespace sluice::sim {
namespace {

WorkerSpec spot(WorkerSpec worker, Duration grace = 120s) {
  worker.grace = grace;
  return worker;
}

WorkerSpec in_zone(WorkerSpec worker, std::string zone) {
  worker.zone = std::move(zone);
  return worker;
}

WorkerSpec dying(WorkerSpec worker, Duration at) {
  worker.dies_at = at;
  return worker;
}

WorkerStatus status_of(const Outcome& outcome, const std::string& name) {
  return *std::ranges::find(outcome.status.workers, name, &WorkerStatus::name);
}

std::map<std::string, std::uint64_t> causes_on(const WorkerStatus& worker) {
  std::map<std::string, std::uint64_t> causes;
  for (const Unprotected& part : worker.unprotected) causes[part.cause] += part.bytes;
  return causes;
}

using ByCause = std::map<std::string, std::uint64_t>;

Outcome with_no_notice(std::vector<WorkerSpec> workers) {
  return simulate({{.protect = Protect::no_notice}, std::move(workers)});
}

Outcome with_short_notice(std::vector<WorkerSpec> workers) {
  return simulate({{.protect = Protect::short_notice}, std::move(workers)});
}

TEST(Protect, OffNamesWhatADeathLosesAndRecommendsNoNotice) {
  const Outcome outcome =
      simulate({{}, {dying(peer("a", 8 * kGB, 200 * kMB), 30s), peer("b", 8 * kGB)}});
  ASSERT_EQ(outcome.status.losses.size(), 1);
  EXPECT_EQ(outcome.status.losses[0].worker, "a");
  EXPECT_EQ(outcome.status.losses[0].lost_bytes, 200 * kMB);
  EXPECT_EQ(outcome.status.losses[0].lost_keys, (std::vector<std::string>{"0", "1"}));
  EXPECT_EQ(outcome.status.protection.recommended, "no-notice");
}

TEST(Protect, OffRecommendsShortNoticeOnlyWhereTheNoticeIsTooShort) {
  const auto advice = [](Duration grace) {
    return simulate({{}, {spot(peer("a", 64 * kGB, 13 * kGB), grace), peer("b", 64 * kGB)}})
        .status.protection.recommended;
  };
  EXPECT_EQ(advice(120s), "off");
  EXPECT_EQ(advice(6s), "short-notice");
  EXPECT_EQ(advice(0s), "no-notice");
}

TEST(Protect, NoNoticeSurvivesOneDeathAfterAnother) {
  const Outcome outcome = with_no_notice({dying(peer("a", 16 * kGB, 2 * kGB), 30s),
                                          dying(peer("b", 16 * kGB, 2 * kGB), 45s),
                                          peer("c", 16 * kGB, 2 * kGB), peer("d", 16 * kGB)});
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  EXPECT_TRUE(outcome.status.losses.empty());
  EXPECT_EQ(bytes_on(outcome, "c"), 6 * kGB);
  EXPECT_EQ(bytes_on(outcome, "d"), 6 * kGB);
  EXPECT_EQ(status_of(outcome, "c").spare_bytes + status_of(outcome, "d").spare_bytes, 6 * kGB);
  EXPECT_EQ(status_of(outcome, "c").unprotected_bytes, 0);
}

TEST(Protect, NoNoticeLeavesWhatIsCheapToRecompute) {
  WorkerSpec a = peer("a", 16 * kGB);
  a.objects = {{10, 100 * kMB, 1h}, {30, 100 * kMB, 200ms}};
  const Outcome outcome = with_no_notice({a, peer("b", 16 * kGB)});
  EXPECT_EQ(bytes_on(outcome, "b"), kGB);
  EXPECT_EQ(causes_on(status_of(outcome, "a")), (ByCause{{"recomputable", 3 * kGB}}));
}

TEST(Protect, AShortLivedResultIsNotCopied) {
  WorkerSpec a = peer("a", 16 * kGB);
  a.objects = {{1, kGB, 1h}};
  const Outcome outcome = simulate({{.protect = Protect::no_notice},
                                    {a, peer("b", 16 * kGB)},
                                    {{.at = 9s, .kind = Edit::Kind::remove}}});
  EXPECT_TRUE(outcome.streams.empty());
}

TEST(Protect, ASpareCopyPrefersNotSpotThenNoRiskThenAnotherZone) {
  WorkerSpec risky = in_zone(spot(peer("risky", 16 * kGB)), "west");
  risky.at_risk_from = 0s;
  std::vector workers{in_zone(spot(peer("a", 16 * kGB, kGB)), "east"), risky,
                      in_zone(spot(peer("near", 16 * kGB)), "east"),
                      in_zone(spot(peer("far", 16 * kGB)), "west"),
                      in_zone(peer("steady", 16 * kGB), "east")};
  for (; workers.size() > 1; workers.pop_back()) {
    EXPECT_EQ(bytes_on(with_no_notice(workers), workers.back().name), kGB) << workers.back().name;
  }
}

TEST(Protect, IrreplaceableSpareCopiesMoveToAMachineThatIsNotSpotOnceThereIsOne) {
  WorkerSpec late = peer("steady", 16 * kGB);
  late.joins_at = 60s;
  const Outcome outcome =
      with_no_notice({spot(peer("a", 16 * kGB, kGB)), spot(peer("b", 16 * kGB)), late});
  EXPECT_EQ(bytes_on(outcome, "steady"), kGB);
  EXPECT_EQ(bytes_on(outcome, "b"), 0);
}

TEST(Protect, OneSlowParkingDiskDoesNotDelayProtection) {
  WorkerSpec parking = peer("parking", 64 * kGB);
  parking.parking = true;
  parking.bandwidth = 10e6;
  const Outcome outcome = with_no_notice(
      {dying(spot(peer("a", 16 * kGB, 10 * kGB)), 90s), spot(peer("b", 16 * kGB)), parking});
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
}

TEST(Protect, WithoutRoomTheStatusSaysSo) {
  const Outcome outcome = with_no_notice({peer("a", 4 * kGB, 4 * kGB), peer("b", 1100 * kMB)});
  EXPECT_EQ(bytes_on(outcome, "b"), kGB);
  EXPECT_EQ(causes_on(status_of(outcome, "a")), (ByCause{{"no_room", 3 * kGB}}));
}

TEST(Protect, AnIrreplaceableObjectTakesTheRoomOfARecomputableOnesCopy) {
  WorkerSpec early = peer("early", kGB);
  early.objects = {{10, 100 * kMB, 1h}};
  WorkerSpec late = dying(peer("late", kGB, kGB), 90s);
  late.joins_at = 60s;
  EXPECT_EQ(with_no_notice({early, late, peer("room", 1100 * kMB)}).totals.lost_bytes, 0);
}

TEST(Protect, SpareCopiesGiveWayToADrain) {
  WorkerSpec cheap = leaver("cheap", 0, 60s, 20s);
  cheap.memory = 4 * kGB;
  cheap.objects = {{40, 100 * kMB, 1ms}};
  const Outcome outcome =
      with_no_notice({peer("full", 4 * kGB, 4 * kGB), peer("room", 4400 * kMB), cheap});
  EXPECT_EQ(outcome.ahead.value().held_in_memory, 12 * kGB);
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
}

TEST(Protect, AProtectedLeaverStillHandsItsDataToItsReplacement) {
  const Outcome outcome =
      with_no_notice({leaver("a", 4 * kGB, 60s), peer("b", 16 * kGB), replacement("new", 90s)});
  EXPECT_EQ(drain_of(outcome, "a").sent_to, (ByCause{{"new", 4 * kGB}}));
  EXPECT_EQ(status_of(outcome, "b").spare_bytes, 4 * kGB);
  EXPECT_LT(outcome.totals.wire_bytes, 9 * kGB);
}

TEST(Protect, ALeaverStaysUntilItsObjectsHaveTwoCopiesElsewhere) {
  WorkerSpec a = peer("a", 16 * kGB, 4 * kGB);
  a.notice_at = 60s;
  const Outcome outcome = with_no_notice({a, peer("b", 16 * kGB), peer("c", 16 * kGB)});
  ASSERT_FALSE(outcome.streams.empty());
  for (const Stream& stream : outcome.streams)
    EXPECT_LE(stream.ended_at, outcome.workers[0].left_at);
  EXPECT_EQ(bytes_on(outcome, "b") + bytes_on(outcome, "c"), 8 * kGB);
}

TEST(Protect, ShortNoticeCopiesOnlyWhatTheNoticeCannotMove) {
  const Outcome outcome = with_short_notice({leaver("a", 13 * kGB, 60s, 6s), peer("b", 64 * kGB)});
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  EXPECT_GT(outcome.ahead.value().wire_bytes, 7 * kGB);
  EXPECT_LT(outcome.ahead.value().wire_bytes, 7 * kGB / 10 * 13);
}

TEST(Protect, ShortNoticeCopiesNothingOfASmallWorker) {
  const Outcome outcome =
      with_short_notice({spot(peer("a", 64 * kGB, 4 * kGB), 6s), peer("b", 64 * kGB, 30 * kGB)});
  EXPECT_TRUE(outcome.streams.empty());
  EXPECT_EQ(causes_on(status_of(outcome, "a")), (ByCause{{"within_notice", 4 * kGB}}));
}

TEST(Protect, ShortNoticeFindsThatAnIdleLinkHasSlowed) {
  WorkerSpec a = leaver("a", 4 * kGB, 300s, 6s, 10 * kMB);
  a.bandwidth_changes = {{30s, 100e6}};
  EXPECT_EQ(with_short_notice({a, peer("b", 64 * kGB)}).totals.lost_bytes, 0);
}

TEST(Protect, ShortNoticeAllowsForAWaveThatSharesOneLink) {
  std::vector workers{peer("steady", 64 * kGB)};
  for (const char* name : {"a", "b", "c", "d"}) workers.push_back(leaver(name, 4 * kGB, 120s, 6s));
  EXPECT_EQ(with_short_notice(workers).totals.lost_bytes, 0);
}

TEST(Protect, ShortNoticeDropsCopiesOnceTheDataHasShrunk) {
  Scenario scenario{{.protect = Protect::short_notice},
                    {spot(peer("a", 64 * kGB, 13 * kGB), 6s), peer("b", 64 * kGB)}};
  for (std::uint32_t object = 10; object < 130; ++object) {
    scenario.edits.push_back({60s, Edit::Kind::remove, object});
  }
  const Outcome removed_last = simulate(scenario);
  for (Edit& edit : scenario.edits) edit.object -= 10;
  EXPECT_EQ(bytes_on(removed_last, "b") + bytes_on(simulate(scenario), "b"), 0);
}

}  // namespace
}  // namespace sluice::sim

namespace sluice::core {
namespace {

TEST(Protect, ASpareCopyIsNeverOnTheSameMachineOrAddress) {
  PuppetHost host({.policy = {.protect = Protect::no_notice}});
  host.store_silently(1, {"x", 1, kGB});
  host.tell(WorkerJoined{
      .worker = 1, .name = "a", .machine = "m", .memory = 8 * kGB, .address = "10.0.0.1"});
  host.tell(WorkerJoined{.worker = 2, .name = "same id", .machine = "m", .memory = 8 * kGB});
  host.tell(
      WorkerJoined{.worker = 3, .name = "same address", .memory = 8 * kGB, .address = "10.0.0.1"});
  host.run_until(10s);
  EXPECT_TRUE(host.take<Send>().empty());
  EXPECT_EQ(host.worker("a").unprotected.at(0).cause, "no_room");
  EXPECT_FALSE(host.core.place_second(kGB, 1));

  host.join(4, "other");
  host.run_until(11s);
  EXPECT_EQ(host.take<Send>().at(0).to, 4);
}

TEST(Protect, ASpareCopyGivesWayToAWriteOnlyOnceItsKeeperHasAnswered) {
  PuppetHost host({.policy = {.protect = Protect::no_notice}, .single_copy = true});
  host.join(1, "a", 40);
  host.join(2, "b");
  host.play_until(60s);
  ASSERT_EQ(host.worker("b").spare_bytes, 40 * kGB);
  EXPECT_EQ(host.core.place(60 * kGB), 2);

  host.tell(Disconnected{1});
  EXPECT_FALSE(host.core.place(60 * kGB));
  host.tell(Resumed{1});
  std::ignore = host.take<Sync>();
  host.tell(Usage{.worker = 2, .bytes = 100 * kGB, .objects = 40, .is_being_written = true});
  EXPECT_TRUE(host.core.is_making_room(2));
  EXPECT_EQ(host.take<Sync>().at(0).worker, 1);
  EXPECT_EQ(host.take<DropCopies>().at(0).objects.size(), 40);
}

TEST(Protect, CopyingWaitsForWritesButNotForEver) {
  PuppetHost host({.policy = {.protect = Protect::no_notice}});
  host.join(1, "a", 1);
  host.join(2, "b");
  host.tell(Usage{.worker = 2, .bytes = kGB, .is_being_written = true});
  host.run_until(4s);
  EXPECT_TRUE(host.take<Send>().empty());
  host.run_until(6s);
  EXPECT_FALSE(host.take<Send>().empty());
}

TEST(Protect, AnObjectThatBecomesIrreplaceableIsCopied) {
  PuppetHost host({.policy = {.protect = Protect::no_notice}});
  host.join(1, "a");
  host.join(2, "b");
  host.run_until(1s);
  host.store(1, {"x", 1, kGB, 1ms});
  host.run_until(30s);
  EXPECT_TRUE(host.take<Send>().empty());
  host.store(1, {"x", 1, kGB});
  host.run_until(31s);
  EXPECT_TRUE(host.take<Send>().at(0).is_spare);
}

TEST(Protect, ANewObjectThatBecomesIrreplaceableWaitsNoLongerThanOtherSuchObjects) {
  PuppetHost host({.policy = {.protect = Protect::no_notice}});
  host.join(1, "a");
  host.join(2, "b");
  host.run_until(1s);
  host.store(1, {"x", 1, kGB, 1ms});
  host.run_until(2s);
  host.store(1, {"x", 1, kGB});
  host.run_until(4s);
  EXPECT_FALSE(host.take<Send>().empty());
}

}  // namespace
}  // namespace sluice::core
