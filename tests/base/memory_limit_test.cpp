#include "base/memory_limit.h"

#include <gtest/gtest.h>

#include "tests/support/scratch_folder.h"

namespace sluice {
namespace {

constexpr const char* kV1Unlimited = "9223372036854771712\n";

class MemoryLimitTest : public testing::Test {
 protected:
  MemoryLimitTest() { root.write("proc/meminfo", "MemTotal:        8000 kB\nMemFree: 1 kB\n"); }

  void use_v2(const std::string& cgroup) {
    root.write("proc/self/cgroup", "0::" + cgroup + "\n");
    root.write("proc/self/mountinfo",
               "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
               "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
  }
  void use_v1(const std::string& cgroup, const std::string& mounted) {
    root.write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:" + cgroup + "\n0::/\n");
    root.write("proc/self/mountinfo",
               "30 22 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
               "31 22 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
               "32 22 0:28 " +
                   mounted + " /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  }
  [[nodiscard]] std::optional<MemoryLimit> limit() const { return find_memory_limit(root / ""); }
  static MemoryLimit in_file(std::uint64_t bytes, const std::string& file) {
    return {bytes, "the cgroup limit in /sys/fs/cgroup/" + file};
  }

  ScratchFolder root;
  const MemoryLimit machine{8'192'000, "the machine's memory"};
};

TEST_F(MemoryLimitTest, IsUnknownWithoutFiles) {
  EXPECT_EQ(find_memory_limit(root / "nothing"), std::nullopt);
}

TEST_F(MemoryLimitTest, IsTheMachinesMemoryUnlessACgroupHasLess) {
  EXPECT_EQ(limit(), machine);
  use_v2("/a/b");
  root.write("sys/fs/cgroup/a/memory.max", "9000000\n");
  root.write("sys/fs/cgroup/a/b/memory.max", "max\n");
  EXPECT_EQ(limit(), machine);
}

TEST_F(MemoryLimitTest, V2TakesTheLeastOfTheAncestors) {
  use_v2("/a/b:c/d");
  root.write("sys/fs/cgroup/a/memory.max", "3000\n");
  root.write("sys/fs/cgroup/a/b:c/memory.max", "2000\n");
  root.write("sys/fs/cgroup/a/b:c/d/memory.max", "4000\n");
  root.write("sys/fs/cgroup/a/sibling/memory.max", "1000\n");
  EXPECT_EQ(limit(), in_file(2000, "a/b:c/memory.max"));
}

TEST_F(MemoryLimitTest, V2InAContainerIsAtTheMountPoint) {
  use_v2("/");
  root.write("sys/fs/cgroup/memory.max", "2000\n");
  EXPECT_EQ(limit(), in_file(2000, "memory.max"));
}

TEST_F(MemoryLimitTest, IgnoresAMountThatDoesNotHoldTheCgroup) {
  use_v2("/../outside");
  root.write("sys/fs/cgroup/memory.max", "2000\n");
  EXPECT_EQ(limit(), machine);
}

TEST_F(MemoryLimitTest, V1TakesTheLeastOfTheAncestors) {
  use_v1("/slurm/job_1/step_0", "/");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", kV1Unlimited);
  root.write("sys/fs/cgroup/memory/slurm/job_1/step_0/memory.limit_in_bytes", kV1Unlimited);
  EXPECT_EQ(limit(), machine);
  root.write("sys/fs/cgroup/memory/slurm/job_1/memory.limit_in_bytes", "2000\n");
  EXPECT_EQ(limit(), in_file(2000, "memory/slurm/job_1/memory.limit_in_bytes"));
}

TEST_F(MemoryLimitTest, V1InAContainerAlsoSeesHiddenAncestors) {
  use_v1("/kubepods/pod1/app", "/kubepods/pod1/app");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(limit(), in_file(3000, "memory/memory.limit_in_bytes"));
  root.write("sys/fs/cgroup/memory/memory.stat", "cache 1\nhierarchical_memory_limit 2000\n");
  EXPECT_EQ(limit(), in_file(2000, "memory/memory.stat"));
}

}  // namespace
}  // namespace sluice
