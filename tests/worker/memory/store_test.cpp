#include "worker/store/memory/store.h"

#include <gtest/gtest.h>

#include "tests/support/list_store.h"
#include "worker/store/memory/heap_allocator.h"

namespace sluice::worker {
namespace {

using transfer::Origin;

constexpr Origin kWrite{Origin::Kind::write, 1};
constexpr Origin kDrain{Origin::Kind::drain, 2};

struct CountingAllocator : Allocator {
  std::byte* allocate(std::size_t size) noexcept override {
    if (exhausted) return nullptr;
    live += size;
    return heap.allocate(size);
  }
  void deallocate(std::byte* bytes, std::size_t size) noexcept override {
    live -= size;
    heap.deallocate(bytes, size);
  }

  void expect(std::size_t bytes) noexcept override { expected = bytes; }

  HeapAllocator heap;
  std::size_t expected = 0;
  std::size_t live = 0;
  bool exhausted = false;
};

struct StoreTest : ::testing::Test {
  void put(const ObjectInfo& object) {
    store.commit({store.reserve(object, kWrite).value()}, kWrite);
  }

  std::shared_ptr<CountingAllocator> allocator = std::make_shared<CountingAllocator>();
  std::size_t reported = 0;
  Store store{100, allocator, [this](const auto& objects, Origin) { reported += objects.size(); }};
};

TEST_F(StoreTest, ReadsTheHighestVersionThatIsLeft) {
  for (const std::uint64_t version : {2, 4, 1, 3})
    put({"a key that is on the heap", version, version});
  for (const auto& [erased, highest] : {std::pair{3, 4}, {4, 2}, {1, 2}}) {
    EXPECT_TRUE(store.erase({"a key that is on the heap", static_cast<std::uint64_t>(erased)}));
    EXPECT_EQ(store.read("a key that is on the heap").value().bytes.size(), highest);
  }
  EXPECT_FALSE(store.erase({"a key that is on the heap", 3}));
  EXPECT_TRUE(store.erase({"a key that is on the heap", 2}));
  EXPECT_FALSE(store.read("a key that is on the heap"));
  EXPECT_EQ(store.totals(), Store::Totals{});
}

TEST_F(StoreTest, CountsHeldAndIncomingBytesAgainstItsLimit) {
  put({"held", 1, 40});
  auto incoming = store.reserve({"incoming", 1, 50}, kDrain);
  EXPECT_FALSE(store.open({"incoming", 1}));
  EXPECT_FALSE(store.reserve({"more", 1, 11}, kDrain));
  EXPECT_FALSE(store.reserve({"more", 1, 11}, kWrite));
  incoming.reset();
  EXPECT_TRUE(store.reserve({"more", 1, 60}, kWrite));
  EXPECT_EQ(allocator->live, 40);
}

TEST_F(StoreTest, KeepsReservedRoomForDrains) {
  store.set_reserved(70);
  EXPECT_FALSE(store.reserve({"write", 1, 31}, kWrite));
  const auto in_flight = store.reserve({"drain", 1, 60}, kDrain);
  EXPECT_TRUE(in_flight);
  EXPECT_EQ(store.room_for_writes(), 30);
}

TEST_F(StoreTest, HoldsVersionsSideBySide) {
  put({"key", 1, 10});
  put({"key", 2, 0});
  EXPECT_TRUE(store.erase({"key", 1}));
  EXPECT_FALSE(store.erase({"key", 1}));
  EXPECT_EQ(list_all(store), (std::vector<ObjectInfo>{{"key", 2, 0}}));
}

TEST_F(StoreTest, ReportsADuplicateAndKeepsOneCopy) {
  auto racing = store.reserve({"key", 1, 50}, kDrain);
  put({"key", 1, 50});
  put({"key", 1, 50});  // with no room left
  store.commit({*std::exchange(racing, std::nullopt)}, kDrain);
  EXPECT_EQ(reported, 3);
  EXPECT_EQ(store.totals(), (Store::Totals{.bytes = 50, .objects = 1}));
  EXPECT_EQ(allocator->live, 50);
}

TEST_F(StoreTest, FreesAnErasedObjectAfterItsLastReader) {
  put({"key", 1, 10});
  auto reader = store.open({"key", 1});
  store.erase({"key", 1});
  EXPECT_EQ(allocator->live, 10);
  reader.reset();
  EXPECT_EQ(allocator->live, 0);
}

TEST_F(StoreTest, HasNoRoomWhenTheAllocatorHasNone) {
  allocator->exhausted = true;
  EXPECT_FALSE(store.reserve({"key", 1, 10}, kWrite));
  EXPECT_EQ(store.totals(), Store::Totals{});
}

TEST_F(StoreTest, TellsItsAllocatorWhatIsReservedAndHasNotBegunToArrive) {
  put({"held", 1, 30});
  const auto arriving = store.reserve({"arriving", 1, 10}, kDrain);
  store.set_reserved(50);
  EXPECT_EQ(allocator->expected, 40);
  store.set_reserved(1000);
  EXPECT_EQ(allocator->expected, 60);
  store.set_reserved(0);
  EXPECT_EQ(allocator->expected, 0);
}

}  // namespace
}  // namespace sluice::worker
