// Feeds a target its seeds, and the same random changes of them on every run.

#include <cstdio>
#include <random>

#include "base/format.h"
#include "tests/fuzz/target.h"

namespace {

constexpr int kRuns = 20'000;

void mutate(std::string& input, const std::string& other, std::mt19937& random) {
  const std::size_t at = random() % (input.size() + 1);
  const auto kind = at == input.size() ? 0 : random() % 8;
  if (kind == 0) {
    input.insert(at, other.substr(random() % (other.size() + 1), random() % 16));
  } else if (kind == 1) {
    input.erase(at, random() % 16);
  } else if (kind == 2) {
    input.insert(at, input.substr(at, 1 + random() % 8));
  } else if (kind < 6) {
    input[at] = static_cast<char>(input[at] ^ (1U << (random() % 8)));
  } else {
    input[at] = static_cast<char>(random());
  }
}

}  // namespace

int main() {
  const std::vector<std::string> seeds = sluice::fuzz::seeds();
  std::mt19937 random(1);
  for (int run = 0; run < kRuns; ++run) {
    std::string input = seeds[run % seeds.size()];
    for (auto changes = random() % 4; changes > 0; --changes) {
      mutate(input, seeds[random() % seeds.size()], random);
    }
    try {
      sluice::fuzz::feed(input);
    } catch (const std::exception& error) {
      std::printf("run %d threw \"%s\" for: %s\n", run, error.what(),
                  sluice::printable(input).c_str());
      return 1;
    }
  }
}
