#include "tests/coordinator/server/fleet.h"

namespace sluice::test {
namespace {

using Tasks = Fleet;

TEST_F(Tasks, DataMovesAtOnceAndALateResultFollows) {
  auto task = add("a").try_start({1s, 1000});
  add("b");
  fill("a", 5, 1000);
  client->drain({"a"});
  ASSERT_TRUE(eventually([&] { return status_of("b").objects == 5; }));
  EXPECT_FALSE(workers["a"]->try_start());
  EXPECT_EQ(workers["a"]->wait_for(100ms), std::nullopt);

  task->put("late", stored["late"] = pattern(1000, 77));
  task.reset();
  expect_released("a");
  expect_intact();
}

TEST_F(Tasks, OneStillRunningAtTheDeadlineRunsOnAndItsResultIsSaved) {
  auto task = add("a").try_start();
  add("b");
  const auto id = client->drain({"a"}, 200ms).at(0);
  EXPECT_EQ(workers["a"]->wait_for(600ms), std::nullopt);
  task->put("late", stored["late"] = pattern(1000));
  task.reset();
  expect_released("a");
  EXPECT_EQ(client->report(id).abandoned_tasks, 0);
  expect_intact();
}

TEST_F(Tasks, OneThatOutlivesItsWorkerIsAbandoned) {
  auto task = add("a").try_start();
  workers.erase("a");
  EXPECT_TRUE(fails(Errc::cancelled, "abandoned", [&] { task->put("k", pattern(1)); }));
}

TEST_F(Tasks, AHoldingWorkerTakesOnlyThoseThatEndInTime) {
  Worker& leaver = add("a");
  add("b");
  fill("a", 1, 1000);
  client->drain({"a"}, 10min);
  EXPECT_TRUE(eventually([&] { return !leaver.try_start({1h}) && leaver.try_start({1s, 10}); }));
}

TEST_F(Tasks, AResultThatDoesNotFitChangesNothing) {
  auto task = add("a", 1000).try_start();
  task->put("k", stored["k"] = pattern(600));
  EXPECT_TRUE(fails(Errc::no_room, "room for 400 B", [&] { task->put("k", pattern(600, 1)); }));
  expect_intact();
  EXPECT_EQ(status_of("a").bytes, 600);
}

TEST_F(Tasks, AResultTakesTheRoomOfSpareCopies) {
  restart({.policy = {.protect = Protect::no_notice}});
  add("a", 1000);
  auto task = add("b", 1000).try_start();
  fill("a", 9, 100);
  ASSERT_TRUE(eventually([&] { return status_of("b").spare_bytes == 900; }));
  task->put("k", stored["k"] = pattern(1000));
  expect_intact();
}

}  // namespace
}  // namespace sluice::test
