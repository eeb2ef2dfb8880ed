#include "worker/store/disk/disk_rate.h"

#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"

namespace sluice::parking {
namespace {

TEST(DiskRate, LeavesNothingBehind) {
  const ScratchFolder scratch;
  EXPECT_GT(measure_disk_rate(scratch / ""), 0);
  EXPECT_TRUE(std::filesystem::is_empty(scratch / ""));
}

TEST(DiskRate, NamesAFolderThatCannotBeWritten) {
  const ScratchFolder scratch;
  EXPECT_FAILS_WITH((void)measure_disk_rate(scratch / "missing"), "missing");
}

}  // namespace
}  // namespace sluice::parking
