// What a leaver copies during its hold, and what becomes of those copies.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "coordinator/core/measure/link.h"
#include "tests/coordinator/core/puppet_host.h"
#include "tests/coordinator/core/scenes.h"

namespace sluice::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::SizeIs;

constexpr std::uint64_t kMiB = 1U << 20U;

// A leaver that has 120 s of notice at 1 s, as far as anyone knows.
WorkerSpec assumed_leaver(std::uint64_t held, std::optional<Duration> dies_at = {}) {
  WorkerSpec spec = leaver("a", held, 1s);
  spec.firm = false;
  spec.dies_at = dies_at;
  return spec;
}

// The bytes on the wire beyond those of the same fleet without any notice.
std::uint64_t cost_of_notices(Scenario scenario) {
  const std::uint64_t with_notices = simulate(scenario).totals.wire_bytes;
  for (WorkerSpec& worker : scenario.workers) worker.notice_at = worker.grace = std::nullopt;
  return with_notices - simulate(scenario).totals.wire_bytes;
}

TEST(EarlyCopies, MakeAnEarlyDeathHarmless) {
  const Outcome outcome =
      simulate({.workers = {assumed_leaver(10 * kGB, 15s), peer("b", 64 * kGB)}});
  const DrainReport drain = drain_of(outcome, "a");
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  EXPECT_EQ(drain.outcome, DrainOutcome::complete);
  EXPECT_FALSE(drain.deadline_is_firm);
  EXPECT_EQ(drain.copied_early_bytes, 10 * kGB);
  EXPECT_THAT(drain.sent_to, ElementsAre(Pair("b", 10 * kGB)));
}

TEST(EarlyCopies, TakeTheMostValuableObjectsFirst) {
  WorkerSpec a = assumed_leaver(0, 7s);
  a.objects = {{100, 100 * kMB, 1s}, {50, 100 * kMB}};
  const Outcome outcome = simulate({.workers = {a, peer("b", 64 * kGB)}});
  EXPECT_GT(outcome.totals.lost_bytes, 0);
  EXPECT_EQ(outcome.totals.lost_irreplaceable_bytes, 0);
  EXPECT_EQ(drain_of(outcome, "a").lost_because, "the machine died 114.0 s before its deadline");
}

// Six leavers need 4 s each, and each has a replacement a minute after its notice.
std::uint64_t fullest_after_wave(Duration apart, Duration grace, bool firm) {
  Scenario wave;
  for (int n = 0; n < 6; ++n) {
    wave.workers.push_back(leaver("old" + std::to_string(n), 4 * kGB, n * apart, grace));
    wave.workers.back().firm = firm;
    wave.workers.push_back(replacement("new" + std::to_string(n), 60s + n * apart));
  }
  const Outcome outcome = simulate(wave);
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  return std::ranges::max(outcome.status.workers, {}, &WorkerStatus::bytes).bytes;
}

// The first replacement gets everyone's early copies, and later ones join while those still flow.
TEST(EarlyCopies, DoNotTurnALeaverFromItsReplacement) {
  for (const Duration apart : {1s, 2s, 3s, 5s, 8s}) {
    EXPECT_LE(fullest_after_wave(apart, 300s, false), 5 * kGB) << to_seconds(apart) << " s apart";
  }
}

TEST(Samples, DoNotTurnALeaverFromAReplacementThatComesJustInTime) {
  EXPECT_EQ(fullest_after_wave(10s, 75s, true), 4 * kGB);
}

TEST(EarlyCopies, AreDroppedOnceTheReplacementHasTheData) {
  const Outcome outcome = simulate(
      {.workers = {assumed_leaver(10 * kGB), peer("b", 64 * kGB), replacement("new", 50s)}});
  const DrainReport drain = drain_of(outcome, "a");
  EXPECT_EQ(drain.copied_early_bytes, 10 * kGB);
  EXPECT_THAT(drain.sent_to, ElementsAre(Pair("new", 10 * kGB)));
  EXPECT_NEAR(drain.first_byte_at.value(), 50, 0.5);
  EXPECT_EQ(bytes_on(outcome, "b"), 0);
  EXPECT_EQ(outcome.totals.moved_bytes, 10 * kGB);
  EXPECT_LE(outcome.totals.wire_bytes, 21 * kGB);
}

TEST(EarlyCopies, DoNotEndTheHoldAndBecomeFinalWithoutAReplacement) {
  const Outcome outcome = simulate({.workers = {assumed_leaver(10 * kGB), peer("b", 64 * kGB)}});
  const DrainReport drain = drain_of(outcome, "a");
  EXPECT_NEAR(drain.finished_at.value(), 121 - 12, 0.5);
  EXPECT_THAT(drain.sent_to, ElementsAre(Pair("b", 10 * kGB)));
  EXPECT_LE(outcome.totals.wire_bytes, 10 * kGB + 8 * kMiB);
}

TEST(EarlyCopies, DoNotWaitForScarceRoomThatASlowerLeaverMayNeverFill) {
  WorkerSpec slow = assumed_leaver(20 * kGB, 21s);
  slow.bandwidth = 1e8;
  WorkerSpec fast = assumed_leaver(9 * kGB, 21s);
  fast.name = "fast";
  const auto result = simulate({.workers = {slow, fast, peer("b", 12 * kGB)}});
  EXPECT_EQ(drain_of(result, "fast").lost_bytes, 0);
  EXPECT_GT(drain_of(result, "a").saved_bytes, kGB);
}

// The early copies of "a" fill the only room, and then "c" has notice.
Scenario contest_for_room(std::optional<Duration> recompute_on_a, bool c_is_firm) {
  WorkerSpec a = assumed_leaver(4 * kGB);
  a.objects.front().recompute = recompute_on_a;
  WorkerSpec c = leaver("c", 4 * kGB, 10s, 10s);
  c.firm = c_is_firm;
  a.memory = c.memory = 4 * kGB;
  return {.workers = {a, c, peer("b", 5 * kGB), replacement("new", 60s)}};
}

TEST(EarlyCopies, OfRecomputableObjectsGiveTheirRoomToIrreplaceableOnes) {
  for (const bool firm : {true, false}) {
    EXPECT_EQ(simulate(contest_for_room(1s, firm)).totals.lost_bytes, 0) << firm;
  }
}

TEST(EarlyCopies, OfIrreplaceableObjectsGiveTheirRoomOnlyToAnEarlierFirmDeadline) {
  EXPECT_EQ(simulate(contest_for_room({}, true)).totals.lost_bytes, 0);
  EXPECT_EQ(drain_of(simulate(contest_for_room({}, false)), "c").saved_bytes, kGB);
}

TEST(EarlyCopies, GiveUpNoMoreRoomThanIsNeeded) {
  Scenario scenario = contest_for_room(1s, true);
  scenario.workers[0].dies_at = 30s;
  EXPECT_EQ(drain_of(simulate(scenario), "a").saved_bytes, kGB);
}

TEST(EarlyCopies, OfALargeObjectGiveTheLinkToAFirmDeadline) {
  WorkerSpec a = leaver("a", 10 * kGB, 1s, 120s, 10 * kGB);
  a.firm = false;
  WorkerSpec c = leaver("c", 7 * kGB, 2s, 11s);
  a.memory = 10 * kGB;
  a.bandwidth = c.bandwidth = 1e10;
  EXPECT_EQ(simulate({.workers = {a, c, peer("b", 64 * kGB)}}).totals.lost_bytes, 0);
}

TEST(EarlyCopies, StayOffALinkWhileAFirmDrainHasAllOfItsObjectsInFlight) {
  core::PuppetHost host;
  host.join(1, "a", 3);
  host.join(2, "b");
  host.join(3, "c", 1);
  host.run_until(1s);
  host.notice(3, 3s);
  host.run_until(1500ms);
  const std::vector<core::Send> firm = host.take<core::Send>();
  ASSERT_THAT(firm, SizeIs(1));
  host.notice(1, 120s, "signal");
  host.run_until(2500ms);
  EXPECT_THAT(host.take<core::Send>(), IsEmpty());
  host.deliver(firm[0]);
  host.run_until(3s);
  EXPECT_EQ(host.take<core::Send>().at(0).from, 1);
}

TEST(EarlyCopies, DoNotCountAsVanishedWithTheirHolder) {
  WorkerSpec b = peer("b", 64 * kGB, kGB);
  b.dies_at = 30s;
  const auto result = simulate({.workers = {assumed_leaver(4 * kGB), b, replacement("new", 60s)}});
  EXPECT_EQ(result.status.vanished_bytes, kGB);
}

TEST(EarlyCopies, ThatHaveStalledAreNamedInTheReportOfAnEarlyDeath) {
  WorkerSpec b = peer("b", 64 * kGB);
  b.bandwidth_changes = {{500ms, 0}};
  const auto result = simulate({.workers = {assumed_leaver(4 * kGB, 21s), b}});
  EXPECT_THAT(drain_of(result, "a").lost_because,
              HasSubstr("died 100.0 s before its deadline, and sending to b failed"));
}

TEST(EarlyCopies, AreParkedIfThereIsNoOtherRoom) {
  WorkerSpec disk = peer("disk", 64 * kGB);
  disk.parking = true;
  const Outcome outcome = simulate({.workers = {assumed_leaver(10 * kGB, 15s), peer("b", 4 * kGB),
                                                disk, replacement("new", std::nullopt)}});
  EXPECT_THAT(drain_of(outcome, "a").sent_to,
              ElementsAre(Pair("b", 4 * kGB), Pair("disk", 6 * kGB)));
}

TEST(EarlyCopies, CountAsSavedInTheReportAtTheDeadline) {
  core::PuppetHost host;
  host.join(1, "a", 3);
  host.tell(core::WorkerJoined{.worker = 2, .name = "b", .memory = 2 * kGB});
  host.notice(1, 30s, "signal");
  host.play_until(31s);
  const DrainReport report = host.core.report(1).value();
  EXPECT_EQ(report.saved_bytes, 2 * kGB);
  EXPECT_EQ(report.lost_bytes, kGB);
}

TEST(EarlyCopies, AreDroppedWhenTheNoticeIsWithdrawn) {
  // Midway through the copy, and after it.
  for (const Duration withdrawn_at : {6s, 30s}) {
    WorkerSpec a = assumed_leaver(10 * kGB);
    a.withdrawn_at = withdrawn_at;
    const Outcome outcome = simulate({.workers = {a, peer("b", 64 * kGB)}});
    EXPECT_GT(drain_of(outcome, "a").copied_early_bytes, 4 * kGB);
    EXPECT_EQ(drain_of(outcome, "a").saved_bytes, 0);
    EXPECT_EQ(bytes_on(outcome, "a"), 10 * kGB);
    EXPECT_EQ(bytes_on(outcome, "b"), 0);
  }
}

TEST(EarlyCopies, FollowAnOverwrite) {
  const Outcome outcome = simulate({.workers = {assumed_leaver(kGB, 21s), peer("b", 64 * kGB)},
                                    .edits = {{.at = 20s, .object = 3, .worker = 0}}});
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  EXPECT_EQ(drain_of(outcome, "a").copied_early_bytes, kGB + 100 * kMB);
  EXPECT_EQ(drain_of(outcome, "a").saved_bytes, kGB);
  EXPECT_EQ(bytes_on(outcome, "b"), kGB);
}

TEST(EarlyCopies, AreMadeAgainIfTheirHolderDiesOrIsNoticed) {
  WorkerSpec dies = peer("b", 64 * kGB);
  dies.dies_at = 20s;
  WorkerSpec noticed = leaver("b", 0, 20s, 300s);
  noticed.firm = false;
  noticed.dies_at = 36s;
  for (const WorkerSpec& b : {dies, noticed}) {
    const Outcome outcome =
        simulate({.workers = {assumed_leaver(10 * kGB, 35s), b, peer("c", 64 * kGB, 40 * kGB)}});
    EXPECT_GT(outcome.workers[1].most_bytes, 0);
    EXPECT_EQ(outcome.totals.lost_bytes, 0);
    EXPECT_THAT(drain_of(outcome, "a").sent_to, ElementsAre(Pair("c", 10 * kGB)));
    EXPECT_EQ(bytes_on(outcome, "c"), 50 * kGB);
  }
}

TEST(EarlyCopies, ThePolicyOverridesTheKindOfDeadline) {
  const auto copied = [](EarlyCopy early_copy, bool firm) {
    WorkerSpec a = assumed_leaver(10 * kGB, 60s);
    a.firm = firm;
    const Outcome outcome =
        simulate({.policy = {.early_copy = early_copy}, .workers = {a, peer("b", 64 * kGB)}});
    return drain_of(outcome, "a").copied_early_bytes;
  };
  EXPECT_EQ(copied(EarlyCopy::all, true), 10 * kGB);
  EXPECT_THAT(copied(EarlyCopy::sample, false),
              testing::AllOf(testing::Gt(0), testing::Le(kGB / 2)));
}

TEST(Samples, StayWithinFivePercentOrEightMebibytes) {
  for (const std::uint64_t held : {20 * kMB, 150 * kMB, 2 * kGB, 20 * kGB}) {
    WorkerSpec a = leaver("a", held, 1s, 120s, kMB);
    a.dies_at = 80s;
    const Scenario scenario{.workers = {a, peer("b", 64 * kGB), peer("c", 64 * kGB)}};
    const DrainReport drain = drain_of(simulate(scenario), "a");
    EXPECT_TRUE(drain.deadline_is_firm);
    EXPECT_FALSE(drain.first_byte_at) << held;
    EXPECT_GT(drain.copied_early_bytes, 0) << held;
    EXPECT_LE(cost_of_notices(scenario), std::max(held / 20, 8 * kMiB)) << held;
  }
}

TEST(Samples, AreProbesWithinTheSameBudgetWhereNoObjectFits) {
  WorkerSpec a = leaver("a", 4 * kGB, 1s, 120s, kGB);
  a.bandwidth_changes = {{500ms, 5e8}};
  const Scenario scenario{.workers = {a, peer("b", 64 * kGB)}};
  const DrainReport drain = drain_of(simulate(scenario), "a");
  EXPECT_EQ(drain.copied_early_bytes, 0);
  EXPECT_NEAR(drain.estimated_seconds.value(), 8, 0.5);
  EXPECT_LE(cost_of_notices(scenario), 4 * kGB + 4 * kGB / 20);
}

TEST(Samples, AreDroppedOnceTheReplacementHasTheData) {
  const Outcome outcome = simulate(
      {.workers = {leaver("a", 10 * kGB, 1s), peer("b", 64 * kGB), replacement("new", 50s)}});
  EXPECT_GT(drain_of(outcome, "a").copied_early_bytes, 0);
  EXPECT_EQ(bytes_on(outcome, "new"), 10 * kGB);
  EXPECT_EQ(bytes_on(outcome, "b"), 0);
  EXPECT_LE(outcome.totals.wire_bytes, 11 * kGB);
}

TEST(Samples, ALeaverWithNoDataSendsNothingAndGoesAtOnce) {
  const Scenario scenario{.workers = {leaver("a", 0, 1s), peer("b", 64 * kGB)}};
  EXPECT_EQ(cost_of_notices(scenario), 0);
  EXPECT_LT(drain_of(simulate(scenario), "a").finished_at.value(), 1.5);
}

TEST(Samples, ALinkThatHalvesDuringAFirmHoldLosesNothing) {
  for (const std::uint64_t held : {100 * kMB, 2 * kGB, 15 * kGB, 25 * kGB, 40 * kGB}) {
    // After this, not even a start at once would do for a drain that is longer than the margin.
    const Duration last =
        held <= 15 * kGB ? 105s : 117s - from_seconds(static_cast<double>(held) / 5e8);
    for (const Duration at : {Duration{2s}, last / 3, last * 2 / 3, last}) {
      for (const std::size_t slowed : {0U, 1U}) {
        Scenario scenario{.workers = {leaver("a", held, 0s, 120s, 20 * kMB), peer("b", 64 * kGB)}};
        scenario.workers[slowed].bandwidth_changes = {{at, 5e8}};
        EXPECT_EQ(simulate(scenario).totals.lost_bytes, 0)
            << held << " bytes, and link " << slowed << " halves at " << to_seconds(at) << " s";
      }
    }
  }
}

// On a slow link the bursts are small, and a long drain outruns the margin at a slight slowdown.
TEST(Samples, ALinkThatSlowsALittleDuringAFirmHoldLosesNothing) {
  constexpr double kRate = 8.3e6;
  for (const auto& [held, grace] : {std::pair{32 * kMB, 18s}, {450 * kMB, 90s}, {2 * kGB, 600s}}) {
    for (const double share : {0.71, 0.76, 0.79, 0.81, 0.9}) {
      Scenario scenario{.workers = {leaver("a", held, 0s, grace, kMB / 10), peer("b", 64 * kGB)}};
      scenario.workers[0].bandwidth = kRate;
      scenario.workers[0].bandwidth_changes = {{2s, share * kRate}};
      EXPECT_EQ(simulate(scenario).totals.lost_bytes, 0)
          << held << " bytes, and the link slows to " << share << " of its rate";
    }
  }
}

TEST(Samples, SlowStartOnALongLinkIsNotTakenForASlowerLink) {
  const auto rate_after_a_small_burst = [](Duration elapsed) {
    core::Link from{.round_trip_seconds = 0.05};
    core::Link to;
    learn_from_transfer(from, to, {.bytes = 10 * kMB, .objects = 10, .elapsed = 1s}, true, {});
    learn_from_transfer(from, to, {.bytes = 2 * kMB, .objects = 2, .elapsed = elapsed}, true, {});
    return from.out.rate();
  };
  EXPECT_DOUBLE_EQ(rate_after_a_small_burst(320ms), 10e6);
  EXPECT_DOUBLE_EQ(rate_after_a_small_burst(480ms), 2e6 / 0.48);
}

TEST(Joins, CostAtMostFourMebibytesAndAReconnectNothing) {
  core::PuppetHost host;
  for (WorkerId id = 1; id <= 300; ++id) host.join(id, std::to_string(id));
  host.run_until(60s);
  std::uint64_t bytes = 0;
  for (const core::Probe& probe : host.take<core::Probe>()) bytes += probe.most_bytes;
  EXPECT_GT(bytes, 0);
  EXPECT_LE(bytes, 300 * (4 * kMiB));

  host.join(301, "last");
  host.run_until(120s);
  bytes = 0;
  for (const core::Probe& probe : host.take<core::Probe>()) bytes += probe.most_bytes;
  EXPECT_LE(bytes, 4 * kMiB);

  core::PuppetHost restarted;
  host.tell(core::Disconnected{1, "reset"});
  for (core::PuppetHost* each : {&host, &restarted}) {
    for (WorkerId id = 1; id <= (each == &host ? 1U : 300U); ++id) {
      each->tell(core::WorkerJoined{
          .worker = id, .name = std::to_string(id), .memory = kGB, .returning = true});
      each->tell(core::Resumed{id});
    }
    each->run_until(180s);
    EXPECT_THAT(each->take<core::Refuse>(), IsEmpty());
    EXPECT_THAT(each->take<core::Probe>(), IsEmpty());
  }
}

// The leaver a has 2 GB and a running task, and its assumed deadline is at 120 s.
class BusyLeaver : public ::testing::Test {
 protected:
  void SetUp() override {
    host.join(1, "a", 2);
    host.join(2, "b");
    host.tell(core::Usage{.worker = 1, .bytes = 2 * kGB, .objects = 2, .tasks = 1});
    host.notice(1, 120s, "signal");
    host.play_until(10s);
  }

  void finish_task() {
    host.store(1, {"result", 1, kGB});
    host.tell(core::Usage{.worker = 1, .bytes = 3 * kGB, .objects = 3});
  }

  [[nodiscard]] DrainReport report() const { return host.core.report(1).value(); }

  core::PuppetHost host;
};

TEST_F(BusyLeaver, CopiesANewResultAsItAppearsAndHoldsOn) {
  finish_task();
  EXPECT_EQ(report().remaining_bytes, kGB);
  host.play_until(12s);
  EXPECT_EQ(report().remaining_bytes, 0);
  EXPECT_EQ(report().copied_early_bytes, 3 * kGB);
  EXPECT_EQ(host.worker("a").state, WorkerState::holding);
  EXPECT_EQ(std::ranges::count(host.take<core::Note>(), "safe", &core::Note::kind), 1);
}

TEST_F(BusyLeaver, HandsItsDataToAReplacementAndTakesWorkUntilItIsIdle) {
  host.join(3, "new");
  host.play_until(30s);
  EXPECT_THAT(report().sent_to, ElementsAre(Pair("new", 2 * kGB)));
  EXPECT_THAT(host.take<core::Release>(), IsEmpty());
  for (const core::Admit& gate : host.take<core::Admit>()) EXPECT_TRUE(gate.admission.open);

  finish_task();
  host.play_until(33s);
  EXPECT_FALSE(host.take<core::Admit>().back().admission.open);
  EXPECT_THAT(host.take<core::Release>(), SizeIs(1));
  EXPECT_THAT(report().sent_to, ElementsAre(Pair("new", 3 * kGB)));
}

TEST_F(BusyLeaver, RunsOnPastTheMarginAndSavesTheResult) {
  host.play_until(117s);
  EXPECT_THAT(host.take<core::Release>(), IsEmpty());
  finish_task();
  host.play_until(119s);
  EXPECT_EQ(report().outcome, DrainOutcome::complete);
  EXPECT_EQ(report().saved_bytes, 3 * kGB);
  EXPECT_EQ(report().abandoned_tasks, 0);
}

TEST_F(BusyLeaver, HasAFirmDeadlineOnlyWhileNoAssumedOneStands) {
  host.notice(1, 60s);
  EXPECT_FALSE(report().deadline_is_firm);
  EXPECT_THAT(host.core.why("a").front(), HasSubstr("(assumed deadline; 2.0 GB of 2.0 GB safe)"));
  host.tell(core::NoticeWithdrawn{1, "signal"});
  EXPECT_TRUE(report().deadline_is_firm);
}

}  // namespace
}  // namespace sluice::sim
