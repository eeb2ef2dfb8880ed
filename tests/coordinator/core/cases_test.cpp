// Failures that people have reported in other systems. Each test names its report.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/coordinator/core/puppet_host.h"
#include "tests/coordinator/core/scenes.h"

namespace sluice::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::SizeIs;

// dask/distributed#3248
TEST(Cases, LeaversDoNotSendToEachOtherAndAllowForTheirSharedReceiver) {
  const Outcome outcome =
      simulate({.workers = {leaver("a", 10 * kGB, 0s), leaver("b", 10 * kGB, 2s),
                            leaver("c", 10 * kGB, 4s), peer("d", 64 * kGB, 30 * kGB)}});
  EXPECT_EQ(bytes_on(outcome, "d"), 60 * kGB);
  // A sample that goes to a peer before that peer's own notice may move again.
  EXPECT_LE(outcome.totals.moved_bytes, 30 * kGB + 10 * kGB / 20);
  // The last is due at 112 s, and the 30 s of intake count as 37.5 s, less 5% at most.
  EXPECT_NEAR(*drain_of(outcome, "a").first_byte_at, 74.5 + 0.95, 0.95);
}

// apache/spark#41905
TEST(Cases, AReceiverThatIsNoticedGetsNothingMoreAndPassesOnWhatItHas) {
  WorkerSpec c = peer("c", 64 * kGB, 30 * kGB);
  const Outcome outcome =
      simulate({.policy = {.hold = Hold::none},
                .workers = {leaver("a", 20 * kGB, 1s, 120s, kGB), leaver("b", 0, 6100ms), c}});
  // A report counts each object where it is when the drain ends.
  EXPECT_THAT(drain_of(outcome, "a").sent_to, ElementsAre(Pair("c", 20 * kGB)));
  EXPECT_THAT(drain_of(outcome, "b").sent_to, ElementsAre(Pair("c", 5 * kGB)));
  EXPECT_EQ(bytes_on(outcome, "c"), 50 * kGB);
}

// dask/distributed#8522
TEST(Cases, ANoticedMachineCannotComeBack) {
  core::PuppetHost host;
  host.join(1, "a", 1, "i-a");
  host.join(2, "b", 5);
  host.join(3, "c", 20);
  host.notice(1, 30s);
  host.run_until(19s);
  host.notice(1, std::nullopt, "operator");
  host.deliver_until(20s);
  ASSERT_THAT(host.take<core::Release>(), SizeIs(1));

  host.run_until(21s);
  host.tell(core::Usage{.worker = 1});
  EXPECT_THAT(host.take<core::Refuse>(), SizeIs(1));
  host.run_until(23s);
  host.join(4, "a", 0, "i-a");
  EXPECT_THAT(host.take<core::Refuse>().at(0).reason, HasSubstr("i-a"));
  EXPECT_EQ(host.core.status().machines.running, 2);

  host.run_until(24s);
  host.notice(2, std::nullopt, "operator");
  host.deliver_until(30s);
  // The sixth is the one that b has received from a.
  EXPECT_THAT(host.core.report(2)->sent_to, ElementsAre(Pair("c", 6 * kGB)));
}

// dask/distributed#5324
TEST(Cases, TheEstimateCountsTheCostOfEachObject) {
  WorkerSpec a = leaver("a", kGB, 0s, 120s, 20'000);
  a.per_object = 1ms;
  const Outcome outcome = simulate({.workers = {a, peer("b", 64 * kGB)}});
  const DrainReport drain = drain_of(outcome, "a");
  const double seconds = 51 * (1 - seconds_copied_early(outcome, "a"));
  EXPECT_NEAR(*drain.estimated_seconds, seconds, 1);
  EXPECT_NEAR(*drain.finished_at - *drain.first_byte_at, seconds, 1);
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
}

// dask/distributed#6208
TEST(Cases, RoomIsReservedBeforeSending) {
  Scenario scenario{.workers = {peer("e", 10 * kGB)}};
  for (const char* name : {"a", "b", "c", "d"}) {
    scenario.workers.push_back(leaver(name, 6 * kGB, 0s, 120s, kGB));
  }
  const Outcome without_f = simulate(scenario);
  EXPECT_EQ(without_f.workers[0].most_bytes, 10 * kGB);
  std::uint64_t reported_lost = 0;
  for (const DrainReport& drain : without_f.status.drains) reported_lost += drain.lost_bytes;
  EXPECT_EQ(reported_lost, 14 * kGB);
  EXPECT_EQ(without_f.totals.lost_bytes, 14 * kGB);

  scenario.workers.push_back(peer("f", 16 * kGB));
  const Outcome with_f = simulate(scenario);
  EXPECT_EQ(with_f.totals.lost_bytes, 0);
  EXPECT_EQ(with_f.totals.moved_bytes, 24 * kGB);
  EXPECT_LE(with_f.workers.front().most_bytes, 10 * kGB);
  EXPECT_LE(with_f.workers.back().most_bytes, 16 * kGB);
}

// apache/spark#38852
TEST(Cases, AReaderKeepsTheLeaverUntilItIsDoneOrTheDeadlineComes) {
  for (const auto& [deadline, released_at] : {std::pair{120s, 46.0}, std::pair{44s, 44.0}}) {
    core::PuppetHost host;
    host.join(1, "a", 2);
    host.join(2, "b");
    host.notice(1, deadline);
    host.run_until(38s);
    host.tell(core::Usage{.worker = 1, .bytes = 2 * kGB, .objects = 2, .readers = 1});
    host.notice(1, std::nullopt, "operator");
    host.deliver_until(40s);
    EXPECT_EQ(host.worker("b").bytes, 2 * kGB);
    EXPECT_THAT(host.take<core::Release>(), IsEmpty());

    host.run_until(46s);
    host.tell(core::Usage{.worker = 1, .bytes = 2 * kGB, .objects = 2});
    EXPECT_THAT(host.take<core::Release>(), SizeIs(1));
    EXPECT_EQ(host.core.report(1)->finished_at, released_at);
  }
}

// aws/karpenter-provider-aws#4689
TEST(Cases, ALeaverWaitsForItsReplacementButDoesNotBetOnIt) {
  const auto run = [](std::optional<Duration> joins_at) {
    return simulate(
        {.workers = {leaver("a", 20 * kGB), peer("b", 5 * kGB), replacement("new", joins_at)}});
  };
  const Outcome replaced = run(60s);
  EXPECT_NEAR(*drain_of(replaced, "a").first_byte_at, 60, 0.5);
  EXPECT_EQ(bytes_on(replaced, "new"), 20 * kGB);

  const Outcome alone = run(std::nullopt);
  EXPECT_EQ(bytes_on(alone, "b"), 5 * kGB);
  EXPECT_EQ(drain_of(alone, "a").lost_bytes, 15 * kGB);
  EXPECT_EQ(drain_of(alone, "a").lost_because, "no worker had room");
}

TEST(Cases, AReportNamesBothCausesWhereLinkAndRoomWereShort) {
  const Outcome result =
      simulate({.workers = {leaver("a", 40 * kGB, 0s, 10s), peer("b", 35 * kGB)}});
  EXPECT_EQ(drain_of(result, "a").lost_because,
            "the links were too slow for the time left, and no worker had room for 5.0 GB");
}

// Azure/karpenter-provider-azure#1829
TEST(Cases, VoluntaryDrainsNeverDelayForcedOnes) {
  Scenario scenario;
  for (int n = 0; n < 10; ++n) {
    const std::string name = std::to_string(n);
    scenario.workers.push_back(n < 7 ? leaver(name, 5 * kGB, 1s, 30s)
                                     : peer(name, 64 * kGB, 5 * kGB));
  }
  for (WorkerSpec* voluntary : {&scenario.workers[5], &scenario.workers[6]}) {
    voluntary->objects = {{600, 100 * kMB}};
    voluntary->notice_at = 0s;
    voluntary->grace.reset();
  }
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  for (int n = 0; n < 5; ++n) {
    const DrainReport drain = drain_of(outcome, std::to_string(n));
    EXPECT_EQ(drain.deadline, 31);
    EXPECT_LE(drain.finished_at, 28) << "worker " << n;
  }
  EXPECT_GT(drain_of(outcome, "5").finished_at, 31);
}

}  // namespace
}  // namespace sluice::sim
