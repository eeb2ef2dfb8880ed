#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#include "tests/coordinator/server/fleet.h"
#include "worker/store/memory/heap_allocator.h"

namespace sluice::test {
namespace {

// Stretches a drain to this worker, so that a test can act in the middle of it.
class SlowAllocator final : public Allocator {
 public:
  std::byte* allocate(std::size_t size) noexcept override {
    std::this_thread::sleep_for(2ms);
    ++allocations;
    return heap_.allocate(size);
  }
  void deallocate(std::byte* bytes, std::size_t size) noexcept override {
    heap_.deallocate(bytes, size);
  }

  std::atomic<int> allocations = 0;

 private:
  worker::HeapAllocator heap_;
};

class Drains : public Fleet {
 protected:
  // Leaves "a" in the middle of a drain to "b". The task keeps "a" there on a slow machine too.
  Task begin_slow_drain() {
    Task task = add("a").try_start().value();
    fill("a", 100, 200'000);
    const auto slow = std::make_shared<SlowAllocator>();
    WorkerOptions options = options_for("b");
    options.allocator = slow;
    add(options);
    client->drain({"a"});
    EXPECT_TRUE(eventually([&] { return slow->allocations >= 40; }));
    return task;
  }
};

TEST_F(Drains, WithoutADeadlineItWaitsForRoomAndSavesEverything) {
  add("a");
  fill("a", 50, 100'000);
  const auto id = client->drain({"a"}).at(0);
  EXPECT_EQ(workers["a"]->wait_for(100ms), std::nullopt);
  expect_intact();
  EXPECT_TRUE(fails(Errc::refused, "is leaving", [&] { client->put("k", {}, {.worker = "a"}); }));

  add("b");
  expect_released("a");
  expect_intact();
  const DrainReport report = client->report(id);
  EXPECT_EQ(report.outcome, DrainOutcome::complete);
  EXPECT_EQ(report.source, "operator");
  EXPECT_EQ(report.sent_to, (std::map<std::string, std::uint64_t>{{"b", 5'000'000}}));
}

TEST_F(Drains, WithADeadlineItHoldsUntilAReplacementJoins) {
  std::promise<DrainReport> published;
  restart({.on_report = [&](const DrainReport& report) {
    if (report.outcome == DrainOutcome::complete) published.set_value(report);
  }});
  add("a");
  add("old");
  fill("a", 20, 100'000);
  workers["a"]->drain(10min);
  ASSERT_TRUE(eventually([&] { return status_of("old").reserved > 0; }));
  EXPECT_EQ(status_of("a").state, WorkerState::holding);
  expect_intact();

  add("new");
  expect_released("a");
  expect_intact();
  EXPECT_EQ(status_of("new").bytes, 2'000'000);
  auto report = published.get_future();
  ASSERT_EQ(report.wait_for(kPatience), std::future_status::ready);
  EXPECT_EQ(report.get().saved_bytes, 2'000'000);
}

TEST_F(Drains, WorkersRetiredTogetherSendNothingToEachOther) {
  for (const char* name : {"a", "b", "c"}) {
    add(name);
    fill(name, name[0] == 'c' ? 30 : 10, 100'000);
  }
  const auto ids = client->drain({"a", "b"});
  expect_released("a");
  expect_released("b");
  expect_intact();
  for (const auto id : ids) {
    EXPECT_THAT(client->report(id).sent_to, testing::ElementsAre(testing::Pair("c", 1'000'000)));
  }
}

TEST_F(Drains, AReportNamesEveryLostKey) {
  auto task = add("a").try_start();
  // Together they are longer than one part of a document.
  for (int i = 0; i < 300; ++i) task->put(std::to_string(i) + std::string(4000, 'k'), pattern(1));
  const auto id = client->drain({"a"}).at(0);
  ASSERT_TRUE(eventually([&] { return client->report(id).remaining_bytes == 300; }));
  workers.erase("a");
  ASSERT_TRUE(eventually([&] { return client->report(id).outcome == DrainOutcome::partial; }));
  EXPECT_EQ(client->report(id).lost_keys.size(), 300);
  EXPECT_EQ(client->status().drains.at(0).lost_keys.size(), 100);
}

TEST_F(Drains, AReceiverThatDiesCostsNothing) {
  {
    const Task task = begin_slow_drain();
    workers.erase("b");
    ASSERT_TRUE(eventually([&] { return client->status().workers.size() == 1; }));
  }
  add("c");
  expect_released("a");
  expect_intact();
}

TEST_F(Drains, AReceiverThatIsNoticedCostsNothing) {
  {
    const Task task = begin_slow_drain();
    client->drain({"b"});
  }
  add("c");
  expect_released("a");
  expect_released("b");
  expect_intact();
}

TEST_F(Drains, CancellingLeavesANormalWorkerAndNoSpareCopies) {
  {
    const Task task = begin_slow_drain();
    client->cancel("a");
  }
  EXPECT_EQ(client->status().drains.at(0).outcome, DrainOutcome::cancelled);
  EXPECT_EQ(status_of("a").state, WorkerState::running);
  EXPECT_TRUE(eventually([&] { return workers["a"]->try_start().has_value(); }));
  expect_intact();

  // It fits only if the receiver has really erased every copy.
  client->put("whole", pattern(64 * kMiB), {.worker = "b"});
  client->remove("whole");

  client->drain({"a"});
  expect_released("a");
  expect_intact();
}

TEST_F(Drains, CancelDoesNotWithdrawAnotherSourcesNotice) {
  const auto task = add("a").try_start();
  workers["a"]->drain();
  ASSERT_TRUE(eventually([&] { return status_of("a").state == WorkerState::draining; }));
  client->drain({"a"});
  EXPECT_TRUE(fails(Errc::refused, "notice from \"worker\"", [&] { client->cancel("a"); }));
  EXPECT_EQ(status_of("a").state, WorkerState::draining);
}

// Overwrites and removes keys of its own, and checks each against what it did last.
void churn(const Endpoint& coordinator, const std::string& prefix, const std::atomic<bool>& stop) {
  Client client(coordinator);
  std::map<std::string, std::uint64_t> latest;
  for (std::uint64_t round = 0; !stop; ++round) {
    const std::string key = prefix + std::to_string(round % 23);
    if (latest.contains(key)) {
      ASSERT_TRUE(client.get(key) == pattern(50'000, latest[key])) << key;
    } else {
      ASSERT_TRUE(fails(Errc::not_found, "no object", [&] { std::ignore = client.get(key); }));
    }
    if (round % 5 == 0) {
      ASSERT_EQ(client.remove(key), latest.erase(key) > 0);
    } else {
      client.put(key, pattern(50'000, latest[key] = round));
    }
    client.put(prefix + "hot", pattern(8, round + 1));
  }
}

void watch(const Endpoint& coordinator, const std::string& key, const std::atomic<bool>& stop) {
  Client client(coordinator);
  for (std::uint64_t seen = 0; !stop;) {
    const std::uint64_t before = seen;
    std::memcpy(&seen, client.get(key).data(), sizeof seen);
    ASSERT_GE(seen, before);
  }
}

TEST_F(Drains, ReadsOverwritesAndRemovalsAreNeverStaleOrMissing) {
  add("w0");
  fill("w0", 100, 100'000);
  client->put("x/hot", pattern(8, 0));
  std::atomic<bool> stop = false;
  const Endpoint address = coordinator->endpoint();
  std::array users{std::async(std::launch::async, [&] { churn(address, "x/", stop); }),
                   std::async(std::launch::async, [&] { churn(address, "y/", stop); }),
                   std::async(std::launch::async, [&] { watch(address, "x/hot", stop); })};

  EXPECT_NO_THROW(for (int i = 0; i < 8; ++i) {
    const std::string leaver = "w" + std::to_string(i);
    std::this_thread::sleep_for(30ms);
    add("w" + std::to_string(i + 1));
    client->drain({leaver});
    for (const auto& [key, bytes] : stored) EXPECT_TRUE(client->get(key) == bytes) << key;
    expect_released(leaver);
  });
  stop = true;
  for (auto& user : users) user.get();
}

}  // namespace
}  // namespace sluice::test
