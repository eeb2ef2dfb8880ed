#include <atomic>
#include <cstring>
#include <map>
#include <random>
#include <thread>

#include <gmock/gmock.h>

#include "tests/support/list_store.h"
#include "worker/store/memory/heap_allocator.h"
#include "worker/store/memory/huge_page_allocator.h"
#include "worker/store/memory/store.h"

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMiB = std::size_t{1} << 20U;

// It spoils what is freed or trimmed, so that a later use shows even without a sanitizer.
struct SpoilingAllocator final : HugePageAllocator {
  std::byte* allocate(std::size_t size) noexcept override {
    if (is_exhausted) return nullptr;
    peak = std::max(peak.load(), live += size);
    return heap.allocate(size);
  }
  void deallocate(std::byte* bytes, std::size_t size) noexcept override {
    trim({bytes, size}, 0);
    live -= size;
    heap.deallocate(bytes, size);
  }
  void trim(std::span<std::byte> block, std::size_t used) noexcept override {
    std::memset(block.data() + used, 0, block.size() - used);
  }

  HeapAllocator heap;
  std::atomic<std::size_t> live = 0;
  std::atomic<std::size_t> peak = 0;
  bool is_exhausted = false;
};

std::string bytes_for(const ObjectInfo& object) {
  const std::size_t seed = std::hash<std::string>()(object.key) + object.version;
  std::string bytes(object.size, static_cast<char>(1 + (seed % 127)));
  return bytes;
}

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

struct Compaction : ::testing::Test {
  static constexpr std::size_t kLimit = 64 * kMiB;

  [[nodiscard]] transfer::Slot reserve(const ObjectInfo& object) {
    transfer::Slot slot = store.reserve(object, {}).value();
    bytes_for(object).copy(reinterpret_cast<char*>(slot.bytes.data()), slot.bytes.size());
    return slot;
  }

  void put(const ObjectInfo& object) { store.commit({reserve(object)}, {}); }

  [[nodiscard]] bool is_intact(const ObjectInfo& object) {
    const auto payload = store.open(ref_of(object));
    return payload && payload->info == object && as_text(payload->parts[0]) == bytes_for(object);
  }

  // Fills several segments, and erases three objects in four.
  void add_garbage() {
    for (int i = 0; i < 1000; ++i) put({"filler" + std::to_string(i), 1, 8000});
    for (int i = 0; i < 1000; ++i) {
      if (i % 4 != 0) store.erase({"filler" + std::to_string(i), 1});
    }
  }

  void settle() {
    while (store.compact()) {
    }
  }

  std::shared_ptr<SpoilingAllocator> allocator = std::make_shared<SpoilingAllocator>();
  Store store{kLimit, allocator};
};

TEST_F(Compaction, KeepsEveryKindOfRecordAndStepsOverAbandonedSlots) {
  const std::vector<ObjectInfo> objects{{"empty", 1, 0},
                                        {"both", 1, 17, 5s, 2},
                                        {"both", UINT64_MAX, 1, 0s},
                                        {std::string(kMaxKeyBytes, 'k'), 7, 16384, 1ns},
                                        {"in a block", 1, 3 * kMiB}};
  for (const ObjectInfo& object : objects) {
    std::ignore = reserve({"abandoned", 1, object.size});
    put(object);
  }
  const void* const address = store.read("both").value().bytes.data();
  add_garbage();
  const std::size_t before = allocator->live;
  settle();
  EXPECT_LE(allocator->live, before - (4 * kMiB));
  EXPECT_NE(store.read("both").value().bytes.data(), address);
  for (const ObjectInfo& object : objects) EXPECT_TRUE(is_intact(object)) << object.size;
  EXPECT_THAT(list_all(store), ::testing::IsSupersetOf(objects));
}

TEST_F(Compaction, LeavesAReaderItsBytesAndFreesThemAfterIt) {
  const ObjectInfo object{"read", 1, 100};
  put(object);
  std::optional<LocalObject> reader = store.read("read");
  add_garbage();
  settle();
  EXPECT_NE(store.read("read").value().bytes.data(), reader.value().bytes.data());
  EXPECT_EQ(as_text(reader.value().bytes), bytes_for(object));
  const std::size_t before = allocator->live;
  reader.reset();
  EXPECT_EQ(allocator->live, before - kHugePage);
}

TEST_F(Compaction, WaitsForASlotThatIsBeingFilled) {
  const ObjectInfo object{"slow", 1, 100};
  transfer::Slot slot = reserve(object);
  add_garbage();
  settle();
  store.commit({std::move(slot)}, {});
  settle();
  EXPECT_TRUE(is_intact(object));
}

TEST_F(Compaction, RestoresADuplicateWhoseFirstCopyWasErasedMeanwhile) {
  for (const ObjectInfo& object : {ObjectInfo{"small", 1, 100}, {"in a block", 1, 3 * kMiB}}) {
    put(object);
    transfer::Slot duplicate = reserve(object);
    ASSERT_TRUE(duplicate.complete);
    store.erase(ref_of(object));
    add_garbage();
    settle();
    EXPECT_THAT(store.keep({std::move(duplicate)}), ::testing::ElementsAre(object));
    EXPECT_TRUE(is_intact(object));
  }
}

TEST_F(Compaction, LosesNothingWhenTheAllocatorHasNoMemory) {
  add_garbage();
  const std::vector<ObjectInfo> objects = list_all(store);
  allocator->is_exhausted = true;
  settle();
  for (const ObjectInfo& object : objects) EXPECT_TRUE(is_intact(object));
}

TEST_F(Compaction, IsDoneByWritersWhenTheBoundNeedsIt) {
  std::vector<ObjectInfo> objects;
  std::minstd_rand random(1);
  for (std::size_t i = 0; i < kLimit / 16000; ++i) {
    put(objects.emplace_back(ObjectInfo{std::to_string(i), 1, 16000}));
  }
  for (std::size_t i = 0; i < objects.size(); ++i) {
    ObjectInfo& object = objects[random() % objects.size()];
    store.erase(ref_of(object));
    ++object.version;
    put(object);
  }
  EXPECT_LT(allocator->peak, (kLimit * 115 / 100) + (4 * kMiB));
  for (const ObjectInfo& object : objects) ASSERT_TRUE(is_intact(object));
}

TEST_F(Compaction, RunsBesideReadersAndWriters) {
  const auto churn = [this](const std::string& name) {
    std::minstd_rand random(name.size());
    std::map<std::string, ObjectInfo> held;
    for (std::uint64_t version = 1; version <= 5000; ++version) {
      const std::size_t size = random() % (version % 20 == 0 ? 200'000 : 8000);
      const ObjectInfo object{name + std::to_string(random() % 1000), version, size};
      put(object);
      if (const auto older = held.find(object.key); older != held.end()) {
        ASSERT_TRUE(is_intact(older->second));
        ASSERT_TRUE(store.erase(ref_of(older->second)));
      }
      held[object.key] = object;
    }
    for (const auto& [key, object] : held) ASSERT_TRUE(store.erase(ref_of(object)));
  };
  {
    const std::jthread compactor([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (!store.compact()) std::this_thread::sleep_for(1ms);
      }
    });
    const std::jthread first(churn, "a");
    const std::jthread second(churn, "bb");
  }
  EXPECT_EQ(store.totals(), Store::Totals{});
}

TEST(Records, AreSmallAndNeverRefused) {
  constexpr std::size_t kObjects = 120'000;
  Store store(kObjects, nullptr);
  const auto key = [](std::size_t i) { return "object-" + std::to_string(i); };
  for (std::size_t i = 0; i < kObjects; ++i) {
    if (i == kObjects / 2) {
      EXPECT_FALSE(store.overhead().exceeds_bound);
    }
    store.commit({store.reserve({key(i), 1, 1}, {}).value()}, {});
  }
  EXPECT_LT(store.overhead().bytes, kObjects * 52);
  EXPECT_TRUE(store.overhead().exceeds_bound);
  for (std::size_t i = 0; i < kObjects; ++i) store.erase({key(i), 1});
  EXPECT_LT(store.overhead().bytes, kObjects * 2);
}

}  // namespace
}  // namespace sluice::worker
