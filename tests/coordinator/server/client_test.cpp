// Batches, listings and time-outs, over real sockets.

#include <latch>

#include "tests/coordinator/server/fleet.h"
#include "transfer/data/engine.h"
#include "transfer/net/channel.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Failures = std::map<std::size_t, Errc>;

Failures failures_of(const std::function<void()>& batch) {
  Failures codes;
  try {
    batch();
  } catch (const BatchError& error) {
    for (const auto& [index, failure] : error.failures()) codes[index] = failure.code();
    EXPECT_EQ(error.code(), codes.begin()->second);
  }
  return codes;
}

class Calls : public Fleet {
 protected:
  // Adds items to `stored`, and returns them.
  std::vector<PutItem> make_items(const std::string& prefix, std::size_t count, std::size_t size) {
    std::vector<PutItem> items;
    for (std::size_t i = 0; i < count; ++i) {
      const std::string key = prefix + std::to_string(i);
      items.push_back({key, stored[key] = pattern(size, stored.size())});
    }
    return items;
  }

  std::vector<std::string> stored_keys() {
    std::vector<std::string> keys;
    keys.reserve(stored.size());
    for (const auto& [key, bytes] : stored) keys.push_back(key);
    return keys;
  }

  void expect_batch_intact() {
    const std::vector<std::string> keys = stored_keys();
    std::vector<int> reads(keys.size());
    client->get_many(keys, [&](std::size_t index, const std::vector<std::byte>& bytes) {
      ++reads.at(index);
      EXPECT_TRUE(bytes == stored.at(keys[index])) << keys[index];
    });
    EXPECT_THAT(reads, testing::Each(1));
  }

  std::vector<std::string> listed(const ListOptions& options) {
    std::vector<std::string> keys;
    for (const ListedObject& one : client->list(options)) keys.push_back(one.object.key);
    return keys;
  }
};

// A data port that takes connections, and then answers nothing.
class FrozenPort final : transfer::ObjectSource, transfer::ObjectSink {
 public:
  FrozenPort() = default;
  FrozenPort(const FrozenPort&) = delete;
  FrozenPort& operator=(const FrozenPort&) = delete;
  ~FrozenPort() override { thawed_.count_down(); }

  [[nodiscard]] Endpoint endpoint() const { return engine_.endpoint(); }

 private:
  std::optional<transfer::Payload> open(const ObjectRef& /*object*/) override {
    thawed_.wait();
    return {};
  }
  std::optional<transfer::Slot> reserve(const ObjectInfo& /*object*/,
                                        transfer::Origin /*origin*/) override {
    thawed_.wait();
    return {};
  }
  void commit(std::vector<transfer::Slot> /*slots*/, transfer::Origin /*origin*/) override {}

  std::latch thawed_{1};
  transfer::Engine engine_{{.listen = Endpoint{}}, *this, *this};
};

TEST_F(Calls, BatchesOfMixedSizesSpanPagesAndWorkers) {
  add("a");
  add("b");
  client->put_many({});
  std::vector<PutItem> items;
  for (const std::size_t size : {0, 1000, 3 << 20, 1, 300'000}) {
    const auto more = make_items(std::to_string(size) + "/", size > 1000 ? 5 : 1500, size);
    items.insert(items.end(), more.begin(), more.end());
  }
  client->put_many(items, {.recompute = 2s});
  expect_batch_intact();
  EXPECT_EQ(client->locate("1/7").object.recompute, 2s);
  EXPECT_GT(status_of("a").objects, 0);
  EXPECT_GT(status_of("b").objects, 0);

  EXPECT_THAT(client->remove_many(stored_keys()), testing::Each(true));
  EXPECT_THAT(client->list(), IsEmpty());
}

TEST_F(Calls, ABatchActsAsItsItemsWouldInOrder) {
  add("a");
  const auto first = pattern(10, 1), last = pattern(10, 2);
  client->put_many(std::vector<PutItem>{{"k", first}, {"k", last}});
  const std::vector<std::string> twice{"k", "k"};
  std::vector<std::vector<std::byte>> read;
  client->get_many(twice, [&](std::size_t, auto bytes) { read.push_back(std::move(bytes)); });
  EXPECT_THAT(read, ElementsAre(last, last));
  EXPECT_THAT(client->remove_many(twice), ElementsAre(true, false));
}

TEST_F(Calls, AnItemThatFailsDoesNotStopTheOthers) {
  add("a", 1000);
  const auto small = pattern(10), large = pattern(2000);
  const std::vector<PutItem> items{{"x", small}, {"large", large}, {"", small}, {"y", small}};
  EXPECT_EQ(failures_of([&] { client->put_many(items); }),
            (Failures{{1, Errc::no_room}, {2, Errc::invalid_argument}}));

  std::vector<std::size_t> read;
  const auto note = [&](std::size_t index, const auto& /*bytes*/) { read.push_back(index); };
  std::vector<std::string> keys{"x", "large", "y"};
  EXPECT_EQ(failures_of([&] { client->get_many(keys, note); }), (Failures{{1, Errc::not_found}}));
  EXPECT_THAT(read, ElementsAre(0, 2));

  keys[1] = "";
  EXPECT_EQ(failures_of([&] { client->remove_many(keys); }),
            (Failures{{1, Errc::invalid_argument}}));
  EXPECT_THAT(client->list(), IsEmpty());
}

// Only the worker knows that it has no memory for objects of this size.
class RefusesSize final : public Allocator {
 public:
  static constexpr std::size_t kSize = 77;

  std::byte* allocate(std::size_t size) noexcept override {
    return size == kSize ? nullptr : std::allocator<std::byte>().allocate(size);
  }
  void deallocate(std::byte* bytes, std::size_t size) noexcept override {
    std::allocator<std::byte>().deallocate(bytes, size);
  }
};

TEST_F(Calls, APageThatItsWorkerTakesInPartKeepsTheLastPutOfEachKey) {
  WorkerOptions options = options_for("a");
  options.allocator = std::make_shared<RefusesSize>();
  add(options);
  const auto first = pattern(10, 1), refused = pattern(RefusesSize::kSize), last = pattern(10, 2);
  const std::vector<PutItem> items{{"x", first}, {"y", first}, {"y", refused}, {"x", last}};
  EXPECT_EQ(failures_of([&] { client->put_many(items); }), (Failures{{2, Errc::no_room}}));
  stored = {{"x", last}, {"y", first}};
  expect_intact();
}

TEST_F(Calls, WhatTheCallbackThrowsPassesThrough) {
  add("a");
  client->put_many(make_items("k", 3, 10));
  int calls = 0;
  const auto refuse = [&](std::size_t, const auto& /*bytes*/) {
    ++calls;
    throw Error(Errc::io, "disk full");
  };
  EXPECT_TRUE(fails(Errc::io, "disk full", [&] { client->get_many(stored_keys(), refuse); }));
  EXPECT_EQ(calls, 1);
  expect_batch_intact();
}

TEST_F(Calls, TwoCopiesOfABatchAndOfASmallValueOutliveAWorker) {
  add("a");
  add("b");
  client->put_many(make_items("many", 100, 100), {.copies = 2});
  client->put("one", stored["one"] = pattern(100), {.copies = 2});
  workers.erase("a");
  expect_batch_intact();
}

TEST_F(Calls, BatchesGoOnDuringADrain) {
  add("a");
  client->put_many(make_items("before", 3000, 4000));
  add("b");
  const std::uint64_t drain = client->drain({"a"}).front();
  for (int round = 0; round == 0 || workers.at("a")->wait_for(0s) == std::nullopt; ++round) {
    client->put_many(make_items("before", 100 + round, 500));
    expect_batch_intact();
  }
  EXPECT_EQ(client->wait_for_drain(drain).outcome, DrainOutcome::complete);
  expect_released("a");
  expect_batch_intact();
}

TEST_F(Calls, LostIsToldFromAbsent) {
  add("a");
  fill("a", 1, 10);
  const ObjectLocation found = client->locate("a/0");
  EXPECT_EQ(found.state, ObjectLocation::State::stored);
  EXPECT_EQ(found.object.size, 10);
  EXPECT_THAT(found.workers, ElementsAre("a"));
  workers.erase("a");

  std::vector<bool> lost;
  const std::vector<std::string> keys{"a/0", "never"};
  try {
    client->get_many(keys, {});
  } catch (const BatchError& batch) {
    for (const auto& [index, error] : batch.failures()) lost.push_back(error.is_lost());
  }
  for (const std::string& key : keys) {
    try {
      std::ignore = client->get(key);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), Errc::not_found);
      lost.push_back(error.is_lost());
    }
  }
  EXPECT_THAT(lost, ElementsAre(true, false, true, false));
  EXPECT_EQ(client->locate("a/0").state, ObjectLocation::State::lost);
  client->remove("a/0");
  EXPECT_EQ(client->locate("a/0").state, ObjectLocation::State::absent);
}

TEST_F(Calls, AGetFillsTheCallersBufferIfThatIsLargeEnough) {
  add("a");
  fill("a", 1, 2 * kMiB);
  std::vector<std::byte> buffer(3 * kMiB);
  EXPECT_TRUE(fails(Errc::no_room, "2097152 bytes",
                    [&] { std::ignore = client->get_into("a/0", std::span(buffer).first(kMiB)); }));
  buffer.resize(client->get_into("a/0", buffer));
  EXPECT_TRUE(buffer == stored.at("a/0"));
}

TEST_F(Calls, AListingTakesAPrefixAStartAndALimit) {
  add("a");
  for (const char* key : {"a", "b", "b/1", "b/2", "b/3", "c"}) client->put(key, {});
  EXPECT_THAT(listed({.prefix = "b"}), ElementsAre("b", "b/1", "b/2", "b/3"));
  EXPECT_THAT(listed({.prefix = "b", .after = "b", .limit = 2}), ElementsAre("b/1", "b/2"));
  EXPECT_THAT(listed({.prefix = "b/", .after = "b/2", .limit = 2}), ElementsAre("b/3"));
  EXPECT_THAT(listed({.after = "b/3"}), ElementsAre("c"));
  EXPECT_THAT(listed({.prefix = "bb"}), IsEmpty());
  EXPECT_THAT(listed({.limit = 0}), IsEmpty());
}

TEST_F(Calls, AWaitForADrainReturnsWhileItRunsOrWhenItEnds) {
  add("a");
  fill("a", 1, 10);
  const std::uint64_t drain = client->drain({"a"}).front();
  EXPECT_EQ(client->wait_for_drain(drain, 20ms).outcome, DrainOutcome::running);
  add("b");
  EXPECT_EQ(client->wait_for_drain(drain).saved_bytes, 10);
  EXPECT_TRUE(fails(Errc::not_found, "drain 9", [&] { client->wait_for_drain(9); }));
}

// Without the time-out, each of these would end with Errc::unreachable, after its retries.
TEST_F(Calls, ATimeOutEndsCallsToAFrozenWorkerAndLeavesTheClientUsable) {
  const FrozenPort port;
  WorkerOptions options = options_for("frozen");
  options.advertise = port.endpoint();
  add(options).try_start()->put("k", pattern(10));
  const auto large = pattern(kMiB);
  const std::vector<std::string> keys{"k", "k"};
  const Failures both{{0, Errc::timed_out}, {1, Errc::timed_out}};

  client->set_timeout(200ms);
  EXPECT_TRUE(fails(Errc::timed_out, "200 ms", [&] { client->put("large", large); }));
  EXPECT_TRUE(fails(Errc::timed_out, "200 ms", [&] { std::ignore = client->get("k"); }));
  EXPECT_EQ(failures_of([&] { client->get_many(keys, {}); }), both);
  EXPECT_EQ(failures_of([&] { client->put_many(make_items("m", 2, 10)); }), both);

  client->set_timeout({});
  EXPECT_TRUE(eventually([&] { return status_of("frozen").bytes == 10; }));
  add("b");
  client->put("large", large, {.worker = "b"});
  EXPECT_TRUE(client->get("large") == large);
}

TEST_F(Calls, ATimeOutEndsCallsToAFrozenCoordinator) {
  transfer::Loop loop({}, {});
  std::unique_ptr<transfer::Channel> unread;
  const Endpoint frozen = loop.listen({}, [&](auto channel) { unread = std::move(channel); });
  Client cut_off(frozen);
  cut_off.set_timeout(100ms);
  EXPECT_TRUE(fails(Errc::timed_out, "coordinator", [&] { std::ignore = cut_off.status(); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, "longer than 0", [&] { cut_off.set_timeout(0s); }));

  std::latch thawed(1);
  loop.post([&] { thawed.wait(); });
  EXPECT_TRUE(fails(Errc::timed_out, "timed out", [&] { const Client late(frozen, {}, 100ms); }));
  thawed.count_down();
  loop.stop();
}

}  // namespace
}  // namespace sluice::test
