// When and where data moves, on the simulated network.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/coordinator/core/scenes.h"

namespace sluice::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

double start_of(const Outcome& outcome, const std::string& worker) {
  return drain_of(outcome, worker).first_byte_at.value();
}

// When the hold of a would have ended without its sample, if the plan allows this long for each GB.
double start_without_sample(const Outcome& outcome, double seconds_per_gb = 1.25) {
  return start_of(outcome, "a") - seconds_copied_early(outcome, "a") * seconds_per_gb;
}

TEST(Hold, EndsAtTheLatestSafeMoment) {
  Scenario scenario{.workers = {leaver("a", 20 * kGB), peer("b", 64 * kGB)}};
  EXPECT_NEAR(start_without_sample(simulate(scenario)), 120 - 12 - 25, 0.1);
  scenario.policy = {.margin = 30s, .safety_factor = 2};
  EXPECT_NEAR(start_without_sample(simulate(scenario), 2), 120 - 30 - 40, 0.1);
}

TEST(Hold, ACeilingOnTheRateSavesALinkWhoseCreditsRunOut) {
  Scenario scenario{.workers = {leaver("a", 8 * kGB), peer("b", 64 * kGB)}};
  scenario.workers[0].bandwidth_changes = {{100s, 1e8}};
  EXPECT_GT(drain_of(simulate(scenario), "a").lost_bytes, 0);

  scenario.policy.max_bandwidth = 1e8;
  const Outcome outcome = simulate(scenario);
  const DrainReport drain = drain_of(outcome, "a");
  EXPECT_EQ(drain.lost_bytes, 0);
  EXPECT_NEAR(start_without_sample(outcome, 12.5), 120 - 12 - 100, 0.1);
  EXPECT_LT(drain.finished_at.value(), start_of(outcome, "a") + 9)
      << "the ceiling must not slow the transfer";
}

TEST(Hold, TheDefaultMarginIsBetweenTwoAndFifteenSeconds) {
  const auto start = [](Duration grace) {
    return start_without_sample(
        simulate({.workers = {leaver("a", 4 * kGB, 0s, grace), peer("b", 64 * kGB)}}));
  };
  EXPECT_NEAR(start(10s), 10 - 2 - 5, 0.1);
  EXPECT_NEAR(start(300s), 300 - 15 - 5, 0.1);
}

TEST(Hold, ThePolicySaysWhatEndsIt) {
  const auto run = [](Hold hold) {
    return simulate(
        {.policy = {.hold = hold},
         .workers = {leaver("a", 20 * kGB), peer("b", 64 * kGB), replacement("new", 50s)}});
  };
  EXPECT_NEAR(start_of(run(Hold::none), "a"), 0, 0.1);
  EXPECT_NEAR(start_of(run(Hold::replacement), "a"), 50, 0.1);
  EXPECT_NEAR(start_without_sample(run(Hold::latest)), 83, 0.1);
}

TEST(Hold, AReplacementFreesOnlyTheLeaverWithTheLeastSlack) {
  const Outcome outcome = simulate({.workers = {leaver("small", 5 * kGB), leaver("large", 20 * kGB),
                                                peer("b", 64 * kGB), replacement("new", 30s)}});
  EXPECT_NEAR(start_of(outcome, "large"), 30, 0.1);
  EXPECT_GT(start_of(outcome, "small"), 100);
}

TEST(Hold, ALinkThatHalvesMovesTheStartEarlier) {
  for (const std::size_t slowed : {0U, 1U}) {
    Scenario scenario{.workers = {leaver("a", 20 * kGB), peer("b", 64 * kGB)}};
    scenario.workers[slowed].bandwidth_changes = {{30s, 5e8}};
    const Outcome outcome = simulate(scenario);
    EXPECT_NEAR(start_without_sample(outcome, 2.5), 108 - 50, 0.1);
    EXPECT_EQ(outcome.totals.lost_bytes, 0);
  }
}

TEST(Hold, OneSlowProbeDoesNotEndIt) {
  Scenario scenario{.workers = {leaver("a", 20 * kGB), peer("b", 64 * kGB)}};
  // Whenever the probes come, some meet a hiccup. It is too short to spoil two in a row.
  for (Duration at = 10s; at < 60s; at += 130ms) {
    scenario.workers[0].bandwidth_changes.push_back({at, 1e6});
    scenario.workers[0].bandwidth_changes.push_back({at + 20ms, 1e9});
  }
  EXPECT_GT(start_of(simulate(scenario), "a"), 60);
}

TEST(Destinations, AreLevelledByShareOfMemory) {
  const Outcome outcome =
      simulate({.workers = {leaver("a", 30 * kGB), peer("small", 20 * kGB),
                            peer("large", 60 * kGB, 10 * kGB), peer("full", 10 * kGB, 8 * kGB)}});
  EXPECT_NEAR(static_cast<double>(bytes_on(outcome, "small")), 10e9, 1e9);
  EXPECT_NEAR(static_cast<double>(bytes_on(outcome, "large")), 30e9, 1e9);
  EXPECT_EQ(bytes_on(outcome, "full"), 8 * kGB);
}

TEST(Destinations, TimeBeatsPreference) {
  WorkerSpec slow = replacement("slow", 60s);
  slow.bandwidth = 1e8;
  const Outcome outcome = simulate({.workers = {leaver("a", 20 * kGB), peer("b", 64 * kGB), slow}});
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  EXPECT_GT(bytes_on(outcome, "slow"), 3 * kGB);
  EXPECT_LE(drain_of(outcome, "a").finished_at, 110);
}

TEST(Destinations, AFastSenderUsesSlowReceiversTogether) {
  Scenario scenario{.workers = {leaver("a", 30 * kGB)}};
  for (const char* name : {"b", "c", "d", "e"}) {
    scenario.workers.push_back(peer(name, 64 * kGB));
    scenario.workers.back().bandwidth = 1e8;
  }
  EXPECT_EQ(simulate(scenario).totals.lost_bytes, 0);
}

TEST(Destinations, ALargeObjectGoesWhereItFits) {
  WorkerSpec a = leaver("a", 0);
  a.objects = {{1, 5 * kGB}, {60, 100 * kMB}};
  const Outcome outcome = simulate(
      {.workers = {a, peer("b", 3 * kGB), peer("c", 3 * kGB), peer("d", 50 * kGB, 45 * kGB)}});
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
}

TEST(Destinations, AReceiverThatDiesCostsNothingThatTheLeaverStillHas) {
  WorkerSpec b = peer("b", 64 * kGB);
  b.dies_at = 10s;
  const Outcome outcome =
      simulate({.policy = {.hold = Hold::none},
                .workers = {leaver("a", 20 * kGB), b, peer("c", 64 * kGB, 30 * kGB)}});
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  EXPECT_THAT(drain_of(outcome, "a").sent_to, ElementsAre(Pair("c", 20 * kGB)));
}

TEST(Destinations, AReceiverThatStallsIsGivenUp) {
  WorkerSpec b = peer("b", 64 * kGB);
  b.bandwidth_changes = {{90s, 0}};
  const Outcome outcome =
      simulate({.workers = {leaver("a", 20 * kGB), b, peer("c", 64 * kGB, 30 * kGB)}});
  EXPECT_EQ(outcome.totals.lost_bytes, 0);
  EXPECT_GT(bytes_on(outcome, "b"), 0);
  EXPECT_LT(drain_of(outcome, "a").finished_at, 108);
}

TEST(Concurrency, DrainsRunSideBySide) {
  Scenario scenario{.policy = {.hold = Hold::none}};
  for (int n = 0; n < 8; ++n) {
    scenario.workers.push_back(leaver("a" + std::to_string(n), 10 * kGB));
    scenario.workers.push_back(peer("b" + std::to_string(n), 64 * kGB));
  }
  const Outcome outcome = simulate(scenario);
  ASSERT_EQ(outcome.status.drains.size(), 8);
  // One after the other they would take 80 s. Senders that meet at a receiver lose some time.
  for (const DrainReport& drain : outcome.status.drains) EXPECT_LT(drain.finished_at, 13.5);
}

TEST(Reports, AnEarlyDeathIsNamedAsTheCause) {
  WorkerSpec a = leaver("a", 20 * kGB);
  a.dies_at = 93s;
  const Outcome outcome = simulate({.workers = {a, peer("b", 64 * kGB)}});
  const DrainReport drain = drain_of(outcome, "a");
  EXPECT_EQ(drain.outcome, DrainOutcome::partial);
  EXPECT_EQ(drain.lost_bytes, outcome.totals.lost_bytes);
  EXPECT_EQ(drain.lost_bytes + drain.saved_bytes, 20 * kGB);
  EXPECT_THAT(drain.lost_because, HasSubstr("died 27.0 s before"));
}

}  // namespace
}  // namespace sluice::sim
