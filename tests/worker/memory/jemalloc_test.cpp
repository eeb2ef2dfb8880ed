#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>
#include <vector>

#include <gtest/gtest.h>
#include <unistd.h>

#include "tests/support/eventually.h"
#include "worker/store/memory/huge_page_allocator.h"

namespace sluice::worker {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20U;

std::size_t resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

std::ptrdiff_t count_mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

struct Arena : ::testing::Test {
  [[nodiscard]] std::span<std::byte> filled(std::size_t size) const {
    std::byte* const block = allocator->allocate(size);
    std::memset(block, 1, size);
    return {block, size};
  }

  std::shared_ptr<Allocator> allocator = make_jemalloc_allocator();
  std::size_t before = resident_bytes();
};

TEST_F(Arena, WastesLittleAboveASizeClassAndReturnsWhatIsFreed) {
  const std::ptrdiff_t mappings = count_mappings();
  for (const std::size_t size : {2 * kMiB, (2 * kMiB) + 1, (8 * kMiB) + 1, (32 * kMiB) + 1}) {
    std::vector<std::span<std::byte>> blocks;
    while (blocks.size() * size < 128 * kMiB) blocks.push_back(filled(size));
    EXPECT_LT(resident_bytes(), before + (blocks.size() * size * 17 / 16) + (4 * kMiB)) << size;
    for (const auto block : blocks) allocator->deallocate(block.data(), size);
    EXPECT_LT(resident_bytes(), before + (4 * kMiB)) << size;
  }
  EXPECT_LT(count_mappings(), mappings + 20);
}

TEST_F(Arena, TrimsABlockAndKeepsWhatIsUsed) {
  const std::span<std::byte> block = filled(64 * kMiB);
  const std::vector<std::byte> used((4 * kMiB) + 1, std::byte{1});
  dynamic_cast<HugePageAllocator&>(*allocator).trim(block, used.size());
  EXPECT_EQ(std::memcmp(block.data(), used.data(), used.size()), 0);
  EXPECT_LT(resident_bytes(), before + (16 * kMiB));
}

TEST_F(Arena, TouchesWhatIsExpectedUsesItAndGivesBackTheRest) {
  allocator->expect(128 * kMiB);
  ASSERT_TRUE(testing::eventually([&] { return resident_bytes() > before + (127 * kMiB); }));
  const std::span<std::byte> block = filled(48 * kMiB);
  EXPECT_LT(resident_bytes(), before + (136 * kMiB));
  allocator->expect(0);
  EXPECT_TRUE(testing::eventually([&] { return resident_bytes() < before + (56 * kMiB); }));
  EXPECT_EQ(block.back(), std::byte{1});
  allocator->deallocate(block.data(), block.size());
  EXPECT_LT(resident_bytes(), before + (8 * kMiB));
}

TEST_F(Arena, HasNothingForAnImpossibleSize) {
  EXPECT_EQ(allocator->allocate(SIZE_MAX), nullptr);
  EXPECT_EQ(allocator->allocate(std::size_t{1} << 60U), nullptr);
}

}  // namespace
}  // namespace sluice::worker
