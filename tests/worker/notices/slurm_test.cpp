#include "worker/notices/sources/slurm.h"

#include <cstdlib>
#include <ctime>

#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"
#include "tests/worker/notices/logged.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// Has a made-up `scontrol`, alone on the PATH. tests/clusters/slurm has the real one.
class Slurm : public Logged {
 protected:
  Slurm() { ::setenv("PATH", (bin / "").c_str(), 1); }
  ~Slurm() override { ::setenv("PATH", path.c_str(), 1); }

  void show(const std::string& fields) {
    bin.write("scontrol", fmt::format(R"(#!/bin/sh
[ "$SLURM_TIME_FORMAT" = %s ] || exit 1
[ "$2" = config ] && echo 'KillWait                = 45 sec' && exit
echo 'JobId=71 ArrayJobId=7 JobState=PENDING EndTime=Unknown'
echo 'JobId=7 ArrayJobId=7 {}'
)",
                                      fields));
    std::filesystem::permissions(bin / "scontrol", std::filesystem::perms::owner_all);
  }

  std::shared_ptr<SlurmJob> job(std::optional<WallTime> variable = {}) {
    return std::make_shared<SlurmJob>("7", variable, logger);
  }

  Warning read(std::optional<WallTime> variable = {}) {
    return make_slurm_source(job(variable), lead, logger)->read({}).value_or(Warning{});
  }

  static std::time_t in(std::chrono::seconds length) { return std::time(nullptr) + length.count(); }

  static double seconds_until(std::optional<TimePoint> when) {
    return when ? to_seconds(*when - TimePoint::clock::now()) : -1;
  }

  std::optional<Duration> lead;
  ScratchFolder bin;
  std::string path = std::getenv("PATH");
};

TEST_F(Slurm, TheControllersEndBeatsTheVariable) {
  show(fmt::format("JobState=RUNNING EndTime={} PreemptTime=None", in(2h)));
  const Warning warning = read(wall_now() + 1min);
  EXPECT_NEAR(seconds_until(warning.deadline), 7200, 10);
  EXPECT_TRUE(warning.firm);
  EXPECT_EQ(warning.lead, 15min);
  show("JobState=RUNNING EndTime=Unknown");
  EXPECT_FALSE(read(wall_now() + 1min).deadline);
}

TEST_F(Slurm, ALeadAsLongAsTheJobIsIgnored) {
  show(fmt::format("JobState=RUNNING StartTime={} EndTime={}", in(0s), in(10min)));
  lead = 9min;
  EXPECT_EQ(read().lead, 9min);
  EXPECT_FALSE(read().shortens_lead);
  lead = 10min;
  EXPECT_TRUE(read().shortens_lead);
  EXPECT_THAT(log, HasSubstr("ignoring the lead of 10m"));
}

TEST_F(Slurm, WithoutScontrolTheVariableStands) {
  EXPECT_FAILS_WITH(read(), "cannot run scontrol");
  EXPECT_NEAR(seconds_until(read(wall_now() + 1h).deadline), 3600, 10);
  EXPECT_THAT(log, HasSubstr("cannot see whether the job's end has moved"));
  EXPECT_FALSE(job()->kill_time());
}

TEST_F(Slurm, APreemptionIsANoticeAtOnceAndSaysWhenTheKillComes) {
  show(fmt::format("JobState=RUNNING EndTime={} PreemptTime={}", in(1h), in(0s)));
  EXPECT_NEAR(seconds_until(read().deadline), 3600, 10);
  EXPECT_FALSE(read().lead);
  EXPECT_NEAR(seconds_until(job()->kill_time()), 3600, 10);
}

TEST_F(Slurm, AJobThatHasEndedHasKillWaitLeft) {
  show(fmt::format("JobState=COMPLETING EndTime={} PreemptTime={}", in(0s), in(0s)));
  EXPECT_FALSE(read().deadline);
  EXPECT_NEAR(seconds_until(job()->kill_time()), 45, 10);
}

TEST_F(Slurm, ASignalToARunningJobIsNotSlurms) {
  show(fmt::format("JobState=RUNNING EndTime={} PreemptTime=None", in(2h)));
  EXPECT_FALSE(job()->kill_time());
}

}  // namespace
}  // namespace sluice::notices
