#include "coordinator/core/drain/forecast.h"

#include <gtest/gtest.h>

#include "tests/coordinator/core/puppet_host.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kGigabyte = 1'000'000'000;
constexpr ProbeResult kGigabytePerSecond{.bulk = {kGigabyte, 1, 1s}};

double gigabytes(const Policy& policy, Duration notice, const std::vector<Prospect>& prospects) {
  return static_cast<double>(savable_bytes(policy, notice, prospects)) / kGigabyte;
}

TEST(Forecast, LeavesTheMarginAndTheSafetyFactor) {
  const Prospect roomy{kGigabytePerSecond, 1000 * kGigabyte};
  EXPECT_NEAR(gigabytes({}, 120s, {roomy}), (120 - 12) / 1.25, 0.01);
  EXPECT_NEAR(gigabytes({.margin = 20s, .safety_factor = 2}, 120s, {roomy}), 50, 0.01);
  EXPECT_EQ(gigabytes({}, 1s, {roomy}), 0);
}

TEST(Forecast, AddsUpRoomButNotTheSendersLink) {
  const Prospect small{kGigabytePerSecond, 15 * kGigabyte};
  EXPECT_NEAR(gigabytes({}, 120s, {small, small}), 30, 0.01);
  EXPECT_NEAR(gigabytes({}, 30s, {small, small}), (30 - 3) / 1.25, 0.01);
  EXPECT_EQ(gigabytes({}, 120s, {}), 0);
}

// Links measure 1 GB/s, and objects are of 1 GB.
class IfNoticedNow : public testing::Test {
 protected:
  void join(const std::string& name, std::uint64_t held, std::uint64_t memory,
            std::optional<Duration> grace = 30s, const std::string& machine = {}) {
    host.tell(WorkerJoined{.worker = ++last_id_,
                           .name = name,
                           .machine = machine,
                           .memory = memory * kGigabyte,
                           .grace = grace});
    host.tell(Usage{last_id_, held * kGigabyte, held});
    host.run_until(last_id_ * 1ms);
  }

  [[nodiscard]] Forecast of(const std::string& name) const {
    return host.worker(name).if_noticed_now.value();
  }

  PuppetHost host;

 private:
  WorkerId last_id_ = 0;
};

TEST_F(IfNoticedNow, AWorkerThatHearsNoNoticeLosesAll) {
  join("a", 10, 64, std::nullopt);
  join("b", 0, 64);
  host.tell(SourceHealth{1, "its platform: it does not watch"});
  EXPECT_EQ(of("a").lost_bytes, 10 * kGigabyte);
}

TEST_F(IfNoticedNow, AWaveSharesTheRoomOfThoseThatStay) {
  join("a", 10, 64);
  join("b", 10, 64);
  join("c", 0, 14);
  const auto wave = host.core.forecast({{1, 10 * kGigabyte, 10}, {2, 10 * kGigabyte, 10}});
  EXPECT_EQ(wave.at(0).lost_bytes + wave.at(1).lost_bytes, 6 * kGigabyte);
}

TEST_F(IfNoticedNow, ALoneWorkerLosesAllUntilAPeerHasRoom) {
  join("a", 10, 64);
  EXPECT_EQ(of("a").lost_bytes, 10 * kGigabyte);
  join("b", 0, 4);
  EXPECT_EQ(of("a").lost_bytes, 6 * kGigabyte);
  join("c", 0, 64);
  EXPECT_EQ(of("a").lost_bytes, 0);
  EXPECT_NEAR(of("a").estimated_seconds, 10, 0.1);
  EXPECT_EQ(of("a").notice_seconds, 30);
}

TEST_F(IfNoticedNow, TimeCountsOnlyForAWorkerThatListensForNotices) {
  join("spot", 50, 64);
  join("steady", 50, 64, std::nullopt);
  join("roomy", 0, 500);
  EXPECT_NEAR(static_cast<double>(of("spot").lost_bytes), 20e9, 1.1e9);
  EXPECT_EQ(of("steady").lost_bytes, 0);
  EXPECT_EQ(of("steady").notice_seconds, std::nullopt);
}

TEST_F(IfNoticedNow, WorkersOfOneMachineLeaveTogether) {
  join("a", 5, 64, 30s, "shared");
  join("b", 5, 64, 30s, "shared");
  join("c", 0, 7);
  EXPECT_EQ(of("a").lost_bytes + of("b").lost_bytes, 3 * kGigabyte);
}

TEST_F(IfNoticedNow, RoomThatALeaverHasReservedDoesNotCount) {
  host.join(100, "leaver", 8);
  join("a", 5, 5);
  join("b", 0, 10);
  EXPECT_EQ(of("a").lost_bytes, 0);
  host.notice(100, 120s);
  host.run_until(1s);
  EXPECT_FALSE(host.worker("leaver").if_noticed_now);
  EXPECT_EQ(of("a").lost_bytes, 3 * kGigabyte);
}

TEST_F(IfNoticedNow, AWorkerThatJoinsDuringAWaveIsForecastWithoutAProbe) {
  host.join(100, "leaver", 8);
  host.join(101, "old");
  host.notice(100, 120s);
  host.run_until(1s);
  host.join(102, "new");
  host.deliver_until(20s);
  EXPECT_EQ(std::ranges::count(host.take<Probe>(), 102, &Probe::from), 0);
  host.tell(Usage{102, 8 * kGB, 8});
  EXPECT_GT(of("new").estimated_seconds, 0);
}

TEST_F(IfNoticedNow, ScrapsOfRoomAllOverALargeFleetAddUp) {
  join("a", 20, 20);
  for (int n = 0; n < 19; ++n) join("peer-" + std::to_string(n), 0, 1);
  EXPECT_EQ(of("a").lost_bytes, kGigabyte);
}

}  // namespace
}  // namespace sluice::core
