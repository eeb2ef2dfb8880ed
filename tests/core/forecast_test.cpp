#include "coordinator/core/forecast.h"

#include <gtest/gtest.h>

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

}  // namespace
}  // namespace sluice::core
