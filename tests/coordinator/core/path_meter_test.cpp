#include "coordinator/core/measure/path_meter.h"

#include <vector>

#include <gmock/gmock.h>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;
using testing::DoubleNear;
using testing::Each;

// Measures 15 s of a path of 1,000 bytes a second, whose Sends end in groups of three.
std::vector<Sample> samples_of_uneven_sends(bool is_spare) {
  const TimePoint start{};
  PathMeter meter(start);
  std::vector<Sample> samples;
  for (int send = 0; send < 150; ++send) {
    const TimePoint end = start + (send / 3 + 1) * 300ms + send % 3 * 1ms;
    if (const auto sample = meter.add({100, 1}, false, is_spare, end)) samples.push_back(*sample);
  }
  return samples;
}

TEST(PathMeter, KeepsTheSamplesOfADrainShort) {
  const std::vector<Sample> samples = samples_of_uneven_sends(false);
  EXPECT_EQ(samples.size(), 24);
  EXPECT_THAT(samples, Each(testing::Field(&Sample::elapsed, 600ms)));
}

TEST(PathMeter, LengthensTheSamplesOfSpareCopiesUpToALimit) {
  std::vector<double> lengths;
  for (const Sample& sample : samples_of_uneven_sends(true)) {
    lengths.push_back(to_seconds(sample.elapsed));
  }
  EXPECT_THAT(lengths, testing::Pointwise(DoubleNear(0.01), {0.6, 0.9, 1.8, 3.6, 4.2}));
}

}  // namespace
}  // namespace sluice::core
