#include "cli/progress.h"

#include <gtest/gtest.h>

namespace sluice::cli {
namespace {

using namespace std::chrono_literals;

TEST(FileProgress, GoesByBytesIfTheirTotalIsKnown) {
  EXPECT_EQ(render_file_progress({1, 4'200'000}, {50, 10'000'000}, 2s),
            "42%, 1 of 50 files, 4.2 MB of 10.0 MB, 2.1 MB/s, 2.0 s");
  EXPECT_EQ(render_file_progress({1, 4'200'000}, {50, 0}, 2s),
            "2%, 1 of 50 files, 4.2 MB, 2.1 MB/s, 2.0 s");
}

TEST(FileProgress, CopesWithNothingAndWithFilesThatGrew) {
  EXPECT_EQ(render_file_progress({}, {}, 0s), "0%, 0 of 0 files, 0 B, 0 B/s, 0 ms");
  EXPECT_EQ(render_file_progress({1, 30}, {1, 10}, 1s),
            "100%, 1 of 1 file, 30 B of 10 B, 30 B/s, 1.0 s");
}

}  // namespace
}  // namespace sluice::cli
