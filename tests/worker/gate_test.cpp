#include "worker/agent/gate.h"

#include <gtest/gtest.h>

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

constexpr TimePoint kStart{100s};

TEST(Gate, TakesAnyTaskAtFirst) { EXPECT_TRUE(Gate{}.try_enter({24h, 1'000'000'000}, kStart)); }

TEST(Gate, ClosesAndOpensAgain) {
  Gate gate;
  gate.admit({.open = false}, kStart);
  EXPECT_FALSE(gate.try_enter({}, kStart));
  gate.admit({}, kStart);
  EXPECT_TRUE(gate.try_enter({}, kStart));
}

TEST(Gate, TheTimeForTasksRunsOut) {
  Gate gate;
  gate.admit({.within = 10s}, kStart);
  EXPECT_TRUE(gate.try_enter({10s}, kStart));
  EXPECT_FALSE(gate.try_enter({10s}, kStart + 1s));
  EXPECT_TRUE(gate.try_enter({9s}, kStart + 1s));
  EXPECT_FALSE(gate.try_enter({}, kStart + 11s));
  EXPECT_FALSE(gate.try_enter({Duration::max()}, kStart + 1s));
}

TEST(Gate, OutputsShareOneBudgetThatEndedTasksDoNotRefill) {
  Gate gate;
  gate.admit({.output_bytes = 100}, kStart);
  EXPECT_TRUE(gate.try_enter({0s, 60}, kStart));
  gate.produced(60);
  gate.leave(0);
  EXPECT_FALSE(gate.try_enter({0s, 41}, kStart));
  EXPECT_TRUE(gate.try_enter({0s, 40}, kStart));
}

TEST(Gate, CountsWhatRunningTasksWillStillStore) {
  Gate gate;
  ASSERT_TRUE(gate.try_enter({0s, 60}, kStart));
  ASSERT_TRUE(gate.try_enter({0s, 30}, kStart));
  gate.produced(50);
  EXPECT_EQ(gate.running().tasks, 2);
  EXPECT_EQ(gate.running().output_bytes, 40);
  gate.leave(10);
  EXPECT_EQ(gate.running().tasks, 1);
  EXPECT_EQ(gate.running().output_bytes, 30);
}

TEST(Gate, TellsWhatIsLeftOfItsAdmission) {
  Gate gate;
  gate.admit({.within = 10s, .output_bytes = 100}, kStart);
  ASSERT_TRUE(gate.try_enter({0s, 60}, kStart));
  EXPECT_EQ(gate.admission(kStart + 4s), (Admission{true, 6s, 40}));
  EXPECT_FALSE(gate.admission(kStart + 11s).open);
}

}  // namespace
}  // namespace sluice::worker
