#include "cli/arena/arena.h"

#include <cstring>
#include <fstream>

#include <gtest/gtest.h>

#include "tests/transfer/support.h"

namespace sluice::cli {
namespace {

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
  for (const std::size_t size : {kTotal / 32768, kTotal / 128, kTotal / 8}) {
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

}  // namespace
}  // namespace sluice::cli
