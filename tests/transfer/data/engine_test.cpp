#include "transfer/data/engine.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <random>

#include <gtest/gtest.h>

#include "tests/support/eventually.h"
#include "tests/transfer/support.h"
#include "transfer/data/data_client.h"
#include "worker/store/memory/store.h"

namespace sluice::transfer {
namespace {

using namespace std::chrono_literals;
using testing::eventually;
using testing::Proxy;
using Outcome = std::optional<Errc>;

constexpr std::uint64_t kMiB = 1U << 20U;
constexpr Origin kDrain{Origin::Kind::drain, 7};
constexpr Outcome kSuccess;

// Hands each object out in many uneven parts, some of them empty.
class FragmentedSource final : public ObjectSource {
 public:
  explicit FragmentedSource(ObjectSource& whole) : whole_(whole) {}

  std::optional<Payload> open(const ObjectRef& object) override {
    std::optional<Payload> payload = whole_.open(object);
    if (!payload) return payload;
    auto left = std::exchange(payload->parts, {}).front();
    for (std::size_t i = 0; !left.empty(); ++i) {
      payload->parts.push_back(left.first(std::min(left.size(), i * 131 % 997)));
      left = left.subspan(payload->parts.back().size());
    }
    return payload;
  }

 private:
  ObjectSource& whole_;
};

std::pair<Engine::Done, std::future<Outcome>> make_outcome() {
  const auto promise = std::make_shared<std::promise<Outcome>>();
  return {[promise](const std::optional<Error>& error) {
            promise->set_value(error ? Outcome(error->code()) : kSuccess);
          },
          promise->get_future()};
}

struct Node {
  explicit Node(std::uint64_t limit = 256 * kMiB, const char* secret = "")
      : store(limit, nullptr),
        source(store),
        engine(std::in_place, EngineOptions{Endpoint{}, {secret}}, source, store),
        endpoint(engine->endpoint()),
        client({secret}) {}

  ObjectRef add(const std::string& key, std::uint64_t size,
                std::optional<Duration> recompute = {}) {
    Slot slot = store.reserve({key, 1, size, recompute}, {}).value();
    std::mt19937_64 random(std::hash<std::string>{}(key));
    for (std::size_t i = 0; i < size; i += 8) {
      const std::uint64_t word = random();
      std::memcpy(&slot.bytes[i], &word, std::min<std::size_t>(8, size - i));
    }
    store.commit({slot}, {});
    return {key, 1};
  }

  std::future<Outcome> send(const Endpoint& peer, std::vector<ObjectRef> objects) {
    auto [done, outcome] = make_outcome();
    engine->send(kDrain, peer, std::move(objects), std::move(done));
    return std::move(outcome);
  }

  std::future<Outcome> fetch(const Endpoint& peer, const ObjectRef& object) {
    return std::async(std::launch::async, [this, peer, object]() -> Outcome {
      std::optional<Slot> slot;
      try {
        client.fetch(peer, object, [&](std::uint64_t size) {
          slot = store.reserve({object.key, object.version, size}, {});
          if (!slot) throw Error(Errc::no_room, "full");
          return slot->bytes;
        });
      } catch (const Error& error) {
        return error.code();
      }
      store.commit({slot.value()}, {});
      return kSuccess;
    });
  }

  std::optional<ProbeResult> probe(const Endpoint& peer, Duration duration = 20ms,
                                   std::uint64_t most_bytes = UINT64_MAX) {
    const auto result = std::make_shared<std::promise<std::optional<ProbeResult>>>();
    engine->probe(peer, duration, most_bytes,
                  [result](auto measured) { result->set_value(measured); });
    return result->get_future().get();
  }

  bool has_copy(Node& original, const ObjectRef& object) {
    const auto ours = store.open(object);
    return ours && ours->info == original.store.open(object)->info && has_bytes(original, object);
  }

  bool has_bytes(Node& original, const ObjectRef& object) {
    return original.holds(object, store.open(object).value().parts.front());
  }

  bool holds(const ObjectRef& object, std::span<const std::byte> bytes) {
    const auto ours = store.open(object).value().parts.front();
    return ours.size() == bytes.size() &&
           (ours.empty() || std::memcmp(ours.data(), bytes.data(), ours.size()) == 0);
  }

  bool ends_up_empty() const {
    return eventually([&] { return store.totals() == worker::Store::Totals{}; });
  }

  worker::Store store;
  FragmentedSource source;
  std::optional<Engine> engine;
  Endpoint endpoint;
  DataClient client;
};

TEST(Engine, SendsAndFetchesEverySizeWithAndWithoutTls) {
  for (const char* secret : {"", "a secret"}) {
    Node a(64 * kMiB, secret), b(64 * kMiB, secret), c(64 * kMiB, secret);
    const std::vector objects{a.add("empty", 0), a.add(std::string("\0\xff", 2), 1, 0s),
                              a.add("chunk", kMiB, 3s), a.add("large", (9 * kMiB) + 5)};
    ASSERT_EQ(a.send(b.endpoint, objects).get(), kSuccess);
    for (const ObjectRef& object : objects) {
      EXPECT_TRUE(b.has_copy(a, object));
      ASSERT_EQ(c.fetch(b.endpoint, object).get(), kSuccess);
      EXPECT_TRUE(c.has_bytes(a, object));
    }
    EXPECT_TRUE(eventually([&] { return b.engine->readers() == 0; }));
  }
}

TEST(Engine, FetchesAsManyAsFitInOneChunk) {
  for (const char* secret : {"", "a secret"}) {
    Node a(64 * kMiB, secret), b(0, secret);
    const std::vector<ObjectRef> objects{a.add("half", kMiB / 2), a.add("too large", kMiB),
                                         {"absent", 1},           a.add("empty", 0),
                                         a.add("rest", kMiB / 2), a.add("one more", 1)};
    const DataClient::Contents contents = b.client.fetch_many(a.endpoint, objects);
    for (const std::size_t i : {0, 3, 4}) EXPECT_TRUE(a.holds(objects[i], contents[i].value()));
    for (const std::size_t i : {1, 2, 5}) EXPECT_FALSE(contents[i]) << i;
    EXPECT_EQ(a.engine->readers(), 0);
  }
}

TEST(Engine, GivesNothingOfAFetchOfManyThatIsCorrupt) {
  Node a, b;
  const Proxy proxy(a.endpoint, {.on_answers = true, .flip_at = 5000});
  const std::vector objects{a.add("1", 4000), a.add("2", 4000)};
  EXPECT_THROW(std::ignore = b.client.fetch_many(proxy.endpoint(), objects), Error);
}

TEST(Engine, TakesAnEagerWriteWholeOrDeclinesItsBytes) {
  constexpr std::uint64_t kSize = 256 << 10;
  Node a, b(3 * kSize);
  const auto write = [&](const Endpoint& peer, const std::vector<ObjectRef>& objects) {
    std::vector<ObjectInfo> infos;
    std::vector<std::span<const std::byte>> contents;
    for (const ObjectRef& object : objects) {
      const Payload payload = a.store.open(object).value();
      infos.push_back(payload.info);
      contents.push_back(payload.parts.front());
    }
    return a.client.try_write(peer, infos, contents);
  };
  const ObjectRef one = a.add("1", kSize), empty = a.add("empty", 0), two = a.add("2", kSize);
  const Proxy corrupting(b.endpoint, {.flip_at = 100'000});
  EXPECT_FALSE(write(corrupting.endpoint(), {one}));
  EXPECT_TRUE(b.ends_up_empty());
  EXPECT_TRUE(write(b.endpoint, {empty, one}));
  EXPECT_TRUE(b.has_copy(a, one) && b.has_copy(a, empty));

  // In both cases the first chunk has the size of the second object, and must not become it.
  EXPECT_FALSE(write(b.endpoint, {one, two}));
  EXPECT_FALSE(write(b.endpoint, {a.add("too large", 3 * kSize), two}));
  EXPECT_FALSE(b.store.open(two));
  EXPECT_TRUE(write(b.endpoint, {two}));
}

TEST(Engine, PipelinesManySendsOverFewConnections) {
  Node a, b;
  const Proxy proxy(b.endpoint, {});
  std::vector<ObjectRef> objects;
  objects.reserve(5000);
  for (int i = 0; i < 5000; ++i) objects.push_back(a.add(std::to_string(i), i % 1500));
  std::vector<std::future<Outcome>> sends;
  sends.push_back(a.send(proxy.endpoint(), objects));
  for (int i = 0; i < 100; ++i) sends.push_back(a.send(proxy.endpoint(), {objects[i * 50]}));
  for (auto& send : sends) EXPECT_EQ(send.get(), kSuccess);
  EXPECT_TRUE(std::ranges::all_of(objects, [&](const auto& each) { return b.has_copy(a, each); }));
  EXPECT_LE(proxy.connections(), 17);
  EXPECT_TRUE(eventually([&] { return b.store.totals() == a.store.totals(); }));
}

TEST(Engine, GoesOnPastWhatIsMissingOrDoesNotFit) {
  Node a, b(kMiB);
  const ObjectRef large = a.add("large", 2 * kMiB), one = a.add("1", 10), two = a.add("2", 10);
  EXPECT_EQ(a.send(b.endpoint, {large, one}).get(), Errc::no_room);
  EXPECT_EQ(a.send(b.endpoint, {{"absent", 1}, two}).get(), Errc::not_found);
  EXPECT_EQ(b.fetch(a.endpoint, large).get(), Errc::no_room);
  EXPECT_EQ(b.fetch(a.endpoint, {"1", 2}).get(), Errc::not_found);
  EXPECT_EQ(b.store.totals(), (worker::Store::Totals{.bytes = 20, .objects = 2}));
  EXPECT_TRUE(eventually([&] { return a.engine->readers() == 0; }));
}

TEST(Engine, RepeatsACorruptChunkOrFetch) {
  Node a, b, c;
  const ObjectRef object = a.add("large", 4 * kMiB);
  const Proxy to_b(b.endpoint, {.flip_at = 100'000});
  EXPECT_EQ(a.send(to_b.endpoint(), {object}).get(), kSuccess);
  EXPECT_TRUE(b.has_copy(a, object));

  const Proxy once(a.endpoint, {.on_answers = true, .flip_at = 100'000, .flips = 1});
  const Proxy always(a.endpoint, {.on_answers = true, .flip_at = 100'000});
  EXPECT_EQ(c.fetch(always.endpoint(), object).get(), Errc::corrupt);
  EXPECT_TRUE(c.ends_up_empty());
  EXPECT_EQ(c.fetch(once.endpoint(), object).get(), kSuccess);
  EXPECT_TRUE(c.has_copy(a, object));
}

TEST(Engine, RepeatsAChunkOrFetchThatTlsFindsDamaged) {
  Node a(8 * kMiB, "a secret"), b(8 * kMiB, "a secret"), c(8 * kMiB, "a secret");
  const ObjectRef object = a.add("large", 4 * kMiB);
  const Proxy to_b(b.endpoint, {.flip_at = 100'000, .flips = 2});
  EXPECT_EQ(a.send(to_b.endpoint(), {object}).get(), kSuccess);
  EXPECT_TRUE(b.has_copy(a, object));
  EXPECT_GT(to_b.bytes(), 4 * kMiB + 200'000);

  const Proxy once(a.endpoint, {.on_answers = true, .flip_at = 100'000, .flips = 1});
  EXPECT_EQ(c.fetch(once.endpoint(), object).get(), kSuccess);
  EXPECT_TRUE(c.has_copy(a, object));
  EXPECT_EQ(once.connections(), 2);
}

TEST(Engine, ResumesAfterBrokenConnectionsWithoutResendingFinishedChunks) {
  constexpr std::uint64_t kSize = 128 * kMiB, kCutAt = 120 * kMiB;
  for (const char* secret : {"", "a secret"}) {
    Node a(kSize, secret);
    const ObjectRef object = a.add("large", kSize);
    for (const auto& [all, half_open] : {std::pair{false, false}, {true, false}, {true, true}}) {
      Node b(kSize, secret);
      const Proxy proxy(b.endpoint,
                        {.cut_at = kCutAt, .cut_all = all, .half_open = half_open, .cuts = 1});
      ASSERT_EQ(a.send(proxy.endpoint(), {object}).get(), kSuccess) << all << half_open;
      EXPECT_TRUE(b.has_copy(a, object));
      // What was on its way at the cut crosses twice.
      EXPECT_GT(proxy.bytes(), kSize);
      EXPECT_LT(proxy.bytes(), kSize + (kCutAt * 3 / 4));
    }
  }
}

TEST(Engine, GivesUpAPathThatKeepsBreakingAndTheRoomGoesToTheNextSender) {
  Node a, b(8 * kMiB), c;
  const Proxy proxy(b.endpoint, {.cut_at = 100'000});
  EXPECT_EQ(a.send(proxy.endpoint(), {a.add("first", 8 * kMiB)}).get(), Errc::unreachable);
  const ObjectRef second = c.add("second", 8 * kMiB);
  EXPECT_TRUE(eventually([&] { return c.send(b.endpoint, {second}).get() == kSuccess; }));
}

TEST(Engine, MovesNothingWithTheWrongSecret) {
  Node a(kMiB, "one"), b(kMiB, "other");
  const ObjectRef object = a.add("key", 10);
  EXPECT_EQ(a.send(b.endpoint, {object}).get(), Errc::protocol);
  EXPECT_EQ(b.fetch(a.endpoint, object).get(), Errc::protocol);
  EXPECT_TRUE(b.ends_up_empty());
}

TEST(Engine, CountsAReaderUntilItHasEverything) {
  Node a, b;
  std::optional<Proxy> proxy(std::in_place, a.endpoint,
                             Proxy::Faults{.on_answers = true, .freeze_at = 1000});
  auto fetch = b.fetch(proxy->endpoint(), a.add("key", kMiB));
  ASSERT_TRUE(eventually([&] { return proxy->frozen(); }));
  EXPECT_EQ(a.engine->readers(), 1);
  proxy.reset();
  EXPECT_EQ(fetch.get(), Errc::unreachable);
  EXPECT_TRUE(eventually([&] { return a.engine->readers() == 0; }));
}

TEST(Engine, ProbesWithoutTakingRoom) {
  Node a, full(0);
  const ProbeResult result = a.probe(full.endpoint).value();
  EXPECT_GT(result.round_trip, 0s);
  EXPECT_GT(result.bulk.bytes, result.small.bytes);
  EXPECT_GT(result.small.objects, result.bulk.objects);
  EXPECT_GT(std::min(result.bulk.elapsed, result.small.elapsed), 0s);
  full.engine.reset();
  EXPECT_FALSE(a.probe(full.endpoint));
}

TEST(Engine, AProbeKeepsItsByteLimit) {
  for (const std::uint64_t limit : {3 * kMiB / 4, 6 * kMiB}) {
    Node a, b;
    const Proxy proxy(b.endpoint, {});
    EXPECT_GT(a.probe(proxy.endpoint(), 20s, limit).value().bulk.bytes, limit / 4);
    // The limit is on payload. The headers of the tiny objects come on top.
    EXPECT_LT(proxy.bytes(), limit + kMiB / 4);
  }
}

TEST(Engine, DropsAProbeThatOverrunsAndKeepsThePath) {
  Node a, b;
  const Proxy proxy(b.endpoint, {.freeze_at = 200'000});
  EXPECT_FALSE(a.probe(proxy.endpoint(), 600ms));
  EXPECT_TRUE(proxy.frozen());
  const int connections = proxy.connections();
  EXPECT_EQ(a.send(proxy.endpoint(), {a.add("empty", 0)}).get(), kSuccess);
  EXPECT_EQ(proxy.connections(), connections);
}

// A send of one large object, whose chunks have stopped arriving.
struct StalledSend : ::testing::Test {
  void SetUp() override {
    ASSERT_TRUE(eventually([&] { return proxy.frozen(); }));
    ASSERT_EQ(b.store.totals().incoming_bytes, 32 * kMiB);
  }

  Node a, b;
  std::optional<Proxy> relay{std::in_place, b.endpoint, Proxy::Faults{.freeze_at = 100'000}};
  Proxy& proxy = *relay;
  ObjectRef object = a.add("large", 32 * kMiB);
  std::future<Outcome> send = a.send(proxy.endpoint(), {object});
};

TEST_F(StalledSend, TimesOutAndLeavesTheEngineUsable) {
  EXPECT_EQ(send.get(), Errc::unreachable);
  relay.reset();
  ASSERT_TRUE(b.ends_up_empty());
  EXPECT_EQ(a.send(b.endpoint, {object}).get(), kSuccess);
}

TEST_F(StalledSend, CanBeAborted) {
  a.engine->abort(kDrain.id);
  EXPECT_EQ(send.get(), Errc::cancelled);
  relay.reset();
  EXPECT_TRUE(b.ends_up_empty());
}

TEST_F(StalledSend, FailsIfTheReceiverDies) {
  b.engine.reset();
  EXPECT_EQ(send.get(), Errc::unreachable);
  EXPECT_TRUE(b.ends_up_empty());
}

TEST_F(StalledSend, GivesItsRoomBackIfTheSenderDies) {
  a.engine.reset();
  EXPECT_TRUE(b.ends_up_empty());
}

}  // namespace
}  // namespace sluice::transfer
