#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <stdexcept>
#include <thread>

#include <sys/wait.h>
#include <unistd.h>

#include "tests/coordinator/server/fleet.h"

namespace sluice::test {
namespace {

using WorkerSide = Fleet;

bool holds(const std::optional<LocalObject>& object, const std::vector<std::byte>& bytes) {
  return object && std::ranges::equal(object->bytes, bytes);
}

TEST_F(WorkerSide, ReadsTheMemoryThatAWriteHasFilled) {
  Worker& worker = add("a");
  const std::byte* filled = nullptr;
  worker.try_start()->write("k", 1000, [&](std::span<std::byte> into) {
    std::ranges::copy(pattern(1000), into.begin());
    filled = into.data();
  });
  const auto first = worker.read("k");
  EXPECT_EQ(first.value().bytes.data(), filled);
  EXPECT_EQ(client->get("k"), pattern(1000));
  EXPECT_FALSE(worker.read("other"));

  client->put("k", pattern(10, 1));
  EXPECT_TRUE(holds(worker.read("k"), pattern(10, 1)));
  client->remove("k");
  EXPECT_TRUE(eventually([&] { return !worker.read("k"); }));
  workers.clear();
  EXPECT_TRUE(holds(first, pattern(1000)));
}

TEST_F(WorkerSide, AWriteThatThrowsChangesNothing) {
  Worker& worker = add("a", 1000);
  auto task = worker.try_start();
  task->put("k", pattern(100));
  EXPECT_THROW(task->write("k", 900, [](auto) { throw std::domain_error("no"); }),
               std::domain_error);
  EXPECT_EQ(client->get("k"), pattern(100));
  task->put("other", pattern(900));
  EXPECT_TRUE(
      fails(Errc::no_room, "room for 0", [&] { task->write("more", 1, [](auto) { FAIL(); }); }));
}

TEST_F(WorkerSide, AWriteIsFilledOnceAcrossARestartOfTheCoordinator) {
  int fills = 0;
  add("a").try_start()->write("k", 1000, [&](std::span<std::byte> into) {
    ++fills;
    std::ranges::copy(pattern(1000), into.begin());
    const Endpoint address = coordinator->endpoint();
    coordinator.reset();
    restart({.listen = address});
  });
  EXPECT_EQ(fills, 1);
  EXPECT_EQ(client->get("k"), pattern(1000));
}

TEST_F(WorkerSide, AnIdleAndEmptyWorkerStaysForItsCheckpoint) {
  add("stayer");
  for (const bool by_operator : {false, true}) {
    const std::string name = by_operator ? "drained" : "leaving";
    WorkerOptions options = options_for(name);
    options.on_notice = [name](const WorkerNotice& notice, Task task) {
      EXPECT_EQ(notice.deadline, std::nullopt);
      std::this_thread::sleep_for(200ms);
      task.put(name, pattern(100));
    };
    Worker& worker = add(options);
    by_operator ? void(client->drain({name})) : worker.drain();
    expect_released(name);
    EXPECT_EQ(client->get(name), pattern(100));
  }
}

TEST_F(WorkerSide, HearsOfANoticeAndOfItsWithdrawal) {
  std::promise<WorkerNotice> noticed;
  std::promise<void> withdrawn;
  WorkerOptions options = options_for("a");
  options.on_notice = [&](const WorkerNotice& notice, Task /*task*/) {
    noticed.set_value(notice);
    throw std::runtime_error("a failure here changes nothing");
  };
  options.on_withdrawn = [&] { withdrawn.set_value(); };
  Worker& worker = add(options);
  add("b");
  fill("a", 1, 100);
  EXPECT_EQ(worker.notice(), std::nullopt);
  const auto task = worker.try_start();

  client->drain({"a"}, 10min);
  const WorkerNotice notice = noticed.get_future().get();
  EXPECT_EQ(notice.source, "operator");
  EXPECT_TRUE(notice.deadline_is_firm);
  EXPECT_GT(notice.deadline.value(), std::chrono::steady_clock::now() + 9min);
  EXPECT_EQ(worker.state(), WorkerState::holding);

  client->cancel("a");
  withdrawn.get_future().get();
  EXPECT_EQ(worker.state(), WorkerState::running);
  EXPECT_EQ(worker.notice(), std::nullopt);
  EXPECT_FALSE(task->stop_token().stop_requested());
}

TEST_F(WorkerSide, AStopComesInTimeToSaveWhatTheTaskHas) {
  Worker& worker = add("a");
  add("b");
  auto task = worker.try_start({.duration = 1h, .output_bytes = kMiB});
  const std::uint64_t id = client->drain({"a"}, 4s).front();
  EXPECT_TRUE(eventually([&] { return task->stop_token().stop_requested(); }));
  EXPECT_EQ(worker.state(), WorkerState::draining);
  EXPECT_LT(std::chrono::steady_clock::now(), worker.notice().value().deadline);
  task->put("partial", pattern(kMiB));
  task.reset();
  expect_released("a");
  EXPECT_EQ(client->report(id).saved_bytes, kMiB);
}

TEST_F(WorkerSide, ATaskAfterAWithdrawalIsNotStopped) {
  Worker& worker = add("a");
  const auto before = worker.try_start();
  client->drain({"a"});
  EXPECT_TRUE(eventually([&] { return before->stop_token().stop_requested(); }));
  client->cancel("a");
  const auto after = worker.try_start();
  EXPECT_FALSE(after.value().stop_token().stop_requested());
  workers.clear();
  EXPECT_TRUE(after->stop_token().stop_requested());
}

TEST_F(WorkerSide, ACheckpointCountsBeforeItExists) {
  std::promise<Task> held;
  WorkerOptions options = options_for("a");
  options.on_notice = [&](const WorkerNotice& /*notice*/, Task task) {
    held.set_value(std::move(task));
  };
  Worker& worker = add(options);
  worker.expect_checkpoint(8 * kMiB);
  EXPECT_TRUE(
      eventually([&] { return status_of("a").if_noticed_now.value().lost_bytes == 8 * kMiB; }));

  add("b");
  client->drain({"a"}, 10min);
  const Task task = held.get_future().get();
  EXPECT_TRUE(eventually([&] { return status_of("b").reserved >= 8 * kMiB; }));
}

TEST_F(WorkerSide, ItsSigtermHandlerDisturbsNoBlockingCallAndNothingLater) {
  const auto own_handler = +[](int /*signal*/) {};
  const auto before = std::signal(SIGTERM, own_handler);
  WorkerOptions options = options_for("a");
  options.spot_aware = {.source = NoticeSource::signal};
  add(options);
  struct sigaction action{};
  ASSERT_EQ(sigaction(SIGTERM, nullptr, &action), 0);
  EXPECT_NE(action.sa_flags & SA_RESTART, 0);
  workers.clear();
  EXPECT_EQ(std::signal(SIGTERM, before), own_handler);
}

TEST_F(WorkerSide, SigtermEndsAForkedChildAndIsNoNotice) {
  WorkerOptions options = options_for("a");
  options.spot_aware = {.source = NoticeSource::signal};
  const Worker& worker = add(options);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) _exit(static_cast<int>(sleep(20)));
  int status = 0;
  ASSERT_EQ(kill(child, SIGTERM), 0);
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_EQ(worker.notice(), std::nullopt);
}

TEST_F(WorkerSide, CanLeaveSigtermToTheApplication) {
  static std::atomic<bool> is_caught;
  const auto before = std::signal(SIGTERM, [](int /*signal*/) { is_caught = true; });
  WorkerOptions options = options_for("a");
  options.spot_aware = {.source = NoticeSource::signal, .handle_sigterm = false};
  const Worker& worker = add(options);
  ASSERT_EQ(std::raise(SIGTERM), 0);
  EXPECT_TRUE(is_caught);
  EXPECT_EQ(worker.notice(), std::nullopt);
  std::ignore = std::signal(SIGTERM, before);
}

}  // namespace
}  // namespace sluice::test
