// A user's program that links Sluice::jemalloc. scripts/test-installs builds and runs it.

#include <algorithm>
#include <iostream>
#include <vector>

#include "sluice/coordinator.h"
#include "sluice/worker.h"

int main() try {
  const sluice::Coordinator coordinator({.listen = {}});
  sluice::Worker worker({.name = "a",
                         .memory = 1'000'000,
                         .coordinator = coordinator.endpoint(),
                         .allocator = sluice::make_jemalloc_allocator()});
  const std::vector<std::byte> bytes(1000, std::byte{7});
  worker.try_start().value().put("key", bytes);
  return std::ranges::equal(worker.read("key").value().bytes, bytes) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
