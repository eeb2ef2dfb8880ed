#include "worker/store/memory/arena/arena.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>

#include <gtest/gtest.h>

#include "tests/support/eventually.h"
#include "worker/store/memory/arena/ranges.h"

namespace sluice::worker {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20U;

std::size_t resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST(Arena, ReturnsFreedMemoryToTheSystem) {
  constexpr std::size_t kTotal = std::size_t{128} << 20U;
  const auto arena = make_arena();
  const std::size_t before = resident_bytes();
  for (const std::size_t size : {kTotal / 131072, kTotal / 32768, kTotal / 128, kTotal / 8}) {
    std::vector<std::byte*> objects(kTotal / size);
    for (std::byte*& object : objects) {
      object = arena->allocate(size);
      std::memset(object, 1, size);
    }
    EXPECT_GT(resident_bytes(), before + (kTotal * 3 / 4));
    for (std::byte* object : objects) arena->deallocate(object, size);
    EXPECT_TRUE(testing::eventually([&] { return resident_bytes() < before + (kTotal / 4); }))
        << "objects of " << size << " bytes";
  }
}

TEST(Arena, WastesNothingOnAwkwardSizesAndReturnsTheGapsBetweenObjects) {
  const auto arena = make_arena();
  const std::size_t before = resident_bytes();
  std::vector<std::byte*> objects(256);
  constexpr std::size_t kSize = kMiB + 1;
  for (std::byte*& object : objects) std::memset(object = arena->allocate(kSize), 1, kSize);
  EXPECT_LT(resident_bytes(), before + (264 * kMiB));

  for (std::size_t i = 0; i < objects.size(); i += 2) arena->deallocate(objects[i], kSize);
  EXPECT_TRUE(testing::eventually([&] { return resident_bytes() < before + (160 * kMiB); }));
  const std::vector<std::byte> intact(kSize, std::byte{1});
  for (std::size_t i = 1; i < objects.size(); i += 2) {
    EXPECT_EQ(std::memcmp(objects[i], intact.data(), kSize), 0);
  }
}

TEST(Arena, TouchesWhatIsExpectedUsesItAndGivesBackTheRest) {
  const auto arena = make_arena();
  const std::size_t before = resident_bytes();
  arena->expect(128 * kMiB);
  ASSERT_TRUE(testing::eventually([&] { return resident_bytes() > before + (124 * kMiB); }));
  std::memset(arena->allocate(48 * kMiB), 1, 48 * kMiB);
  EXPECT_LT(resident_bytes(), before + (144 * kMiB));
  arena->expect(0);
  EXPECT_TRUE(testing::eventually([&] { return resident_bytes() < before + (72 * kMiB); }));
}

TEST(Ranges, AgreeWithABitForEachOffset) {
  std::minstd_rand random(1);
  Ranges ranges;
  std::string bits(200, '0');
  for (int step = 0; step < 5000; ++step) {
    const std::size_t begin = random() % 180;
    const Range range{begin, begin + (random() % 20)};
    const bool adds = random() % 2 == 0;
    adds ? ranges.add(range) : ranges.remove(range);
    bits.replace(begin, range.size(), range.size(), adds ? '1' : '0');

    ASSERT_EQ(ranges.total(), std::ranges::count(bits, '1'));
    const std::size_t offset = random() % 199;
    const Range run{bits.rfind('0', offset) + 1, bits.find('0', offset)};
    ASSERT_EQ(ranges.containing(offset), bits[offset] == '1' ? std::optional(run) : std::nullopt);
    ASSERT_EQ(ranges.best_fit(12).has_value(), bits.find("111111111111") != std::string::npos);
  }
}

}  // namespace
}  // namespace sluice::worker
