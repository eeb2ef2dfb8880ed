// The benchmark's yardstick, on cases that can be worked out by hand.

#include "bench/waves/bound.h"

#include <sstream>

#include <gtest/gtest.h>

#include "bench/waves/rival.h"
#include "bench/waves/waves.h"
#include "sluice/error.h"
#include "tests/coordinator/core/scenes.h"

namespace sluice::sim {
namespace {

using waves::most_savable;

TEST(Bound, IsSetByRoomOrByEitherLink) {
  EXPECT_EQ(most_savable({.workers = {leaver("a", 30 * kGB), peer("b", 20 * kGB, 5 * kGB)}}),
            15 * kGB);
  EXPECT_EQ(most_savable({.workers = {leaver("a", 60 * kGB, 0s, 30s), peer("b", 64 * kGB),
                                      peer("c", 64 * kGB)}}),
            30 * kGB);
  const Scenario shared{.workers = {leaver("a", 30 * kGB, 0s, 30s), leaver("b", 30 * kGB, 10s, 30s),
                                    peer("c", 64 * kGB)}};
  EXPECT_EQ(most_savable(shared), 40 * kGB);
  EXPECT_EQ(most_savable(shared, 0.5), 20 * kGB);
}

TEST(Bound, CountsRelays) {
  EXPECT_EQ(most_savable({.workers = {leaver("a", 10 * kGB), leaver("b", 10 * kGB, 40s),
                                      replacement("new", 145s)}}),
            15 * kGB);
}

TEST(Bound, IsNeverBeaten) {
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    const Scenario wave = waves::random_wave(seed);
    const std::uint64_t least_lost = waves::bytes_at_stake(wave) - most_savable(wave);
    EXPECT_GE(simulate(wave).totals.lost_bytes, least_lost) << "seed " << seed;
    EXPECT_GE(waves::run_rival(wave, 0).lost_bytes, least_lost) << "seed " << seed;
  }
}

TEST(Trace, RemovalsWhoseNoticesOverlapAreOneWave) {
  std::istringstream trace(
      "0,add,a\r\n0,add,b\r\n0,add,c\r\n600000,remove,a\r\n660000,add,d\r\n660000,remove,b\r\n"
      "1200000,remove,c\r\n");
  const std::vector<Scenario> found = waves::trace_waves(trace, 1);
  ASSERT_EQ(found.size(), 2);
  const std::vector<WorkerSpec>& first = found[0].workers;
  EXPECT_EQ(*first.at(1).notice_at - *first.at(0).notice_at, 60s);
  EXPECT_EQ(*first.at(3).joins_at - *first.at(0).notice_at, 180s);
  EXPECT_EQ(found[1].workers.at(1).name, "d");

  std::istringstream bad("0,add,a\n5,stop,a\n");
  EXPECT_THROW(std::ignore = waves::trace_waves(bad, 1), Error);
}

}  // namespace
}  // namespace sluice::sim
