// What is different when the parking worker stands for a bucket.

#include <gmock/gmock.h>

#include "tests/coordinator/core/puppet_host.h"
#include "tests/coordinator/core/scenes.h"

namespace sluice::sim {
namespace {

WorkerSpec bucket_taking(double bandwidth) {
  return {.name = "bucket",
          .memory = std::uint64_t{1} << 50U,
          .bandwidth = bandwidth,
          .parking = true,
          .is_bucket = true};
}

Scenario wave_into_bucket(int leavers, std::uint64_t held, Duration grace, double bandwidth) {
  Scenario scenario{.workers = {bucket_taking(bandwidth)}};
  for (int n = 0; n < leavers; ++n) {
    scenario.workers.push_back(leaver(std::to_string(n), held, 1s, grace, 10 * kMB));
  }
  return scenario;
}

std::uint64_t lost_in(const Outcome& outcome) {
  std::uint64_t lost = 0;
  for (const DrainReport& drain : outcome.status.drains) lost += drain.lost_bytes;
  return lost;
}

TEST(Bucket, TakesEveryLeaverAtFullSpeed) {
  for (const bool firm : {false, true}) {
    Scenario scenario = wave_into_bucket(40, 5 * kGB, 7s, 1e12);
    for (WorkerSpec& worker : scenario.workers) worker.firm = firm;
    EXPECT_EQ(lost_in(simulate(scenario)), 0) << firm;
  }
}

TEST(Bucket, NoHoldCountsOnMoreThanTheStoreHasProved) {
  EXPECT_EQ(lost_in(simulate(wave_into_bucket(16, 5 * kGB, 120s, 1e9))), 0);
}

TEST(Bucket, GetsNothingThatHasRoomInMemory) {
  Scenario scenario = wave_into_bucket(2, 5 * kGB, 120s, 1e12);
  scenario.workers.push_back(peer("stays", 64 * kGB));
  EXPECT_EQ(bytes_on(simulate(scenario), "stays"), 10 * kGB);
}

TEST(Bucket, GivesItsObjectsBackToALateReplacement) {
  Scenario scenario = wave_into_bucket(2, 5 * kGB, 30s, 1e12);
  scenario.workers.push_back(replacement("late", 90s));
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(bytes_on(outcome, "late"), 10 * kGB);
  EXPECT_EQ(bytes_on(outcome, "bucket"), 0);
}

}  // namespace
}  // namespace sluice::sim

namespace sluice::core {
namespace {

const WorkerJoined kBucketJoined{
    .worker = 9, .name = "bucket", .memory = 1000 * kGB, .parking = true, .bucket = "s3://b"};

TEST(Bucket, IsNotProbedForAJoinAndIsNoMachine) {
  PuppetHost host;
  host.tell(kBucketJoined);
  host.join(1, "a");
  host.join(2, "b");
  host.run_until(10s);
  const std::vector<Probe> probes = host.take<Probe>();
  ASSERT_FALSE(probes.empty());
  for (const Probe& probe : probes) EXPECT_TRUE(probe.from != 9 && probe.to != 9);
  EXPECT_EQ(host.core.status().machines.running, 2);
}

TEST(Bucket, IsNotCountedOnByAWorkerThatCannotUseIt) {
  PuppetHost host;
  host.tell(kBucketJoined);
  host.join(1, "a", 2);
  EXPECT_EQ(host.worker("a").if_noticed_now->lost_bytes, 0);
  host.tell(BucketHealth{1, "denied"});
  EXPECT_EQ(host.worker("a").cannot_use_bucket, "denied");
  EXPECT_EQ(host.worker("a").if_noticed_now->lost_bytes, 2 * kGB);

  // The check may be out of date, and there is nothing else to try.
  host.notice(1, 60s);
  host.run_until(55s);
  EXPECT_THAT(host.take<Send>(), testing::Contains(testing::Field(&Send::to, 9)));
}

TEST(Bucket, AFleetHasOnlyOne) {
  PuppetHost host;
  host.tell(kBucketJoined);
  host.tell(
      WorkerJoined{.worker = 8, .name = "other", .memory = 1, .parking = true, .bucket = "s3://c"});
  EXPECT_EQ(host.take<Refuse>().at(0).reason, "the fleet parks in s3://b already");
}

}  // namespace
}  // namespace sluice::core
