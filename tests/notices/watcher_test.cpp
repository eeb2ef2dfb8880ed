#include "worker/notices/watcher.h"

#include <csignal>
#include <future>
#include <map>

#include "tests/base/failure.h"
#include "tests/base/scratch_folder.h"
#include "worker/notices/aws_mock.h"
#include "worker/notices/platform.h"
#include "worker/notices/tracker.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class Logged : public testing::Test {
 protected:
  std::string log;
  Logger logger{[this](LogLevel, std::string_view line) { log.append(line) += '\n'; }};
};

class TrackerTest : public Logged {
 protected:
  TimePoint start;
  std::vector<Duration> notices;
  int withdrawals = 0;
  Tracker tracker{"cloud",
                  {[this](const Notice& notice) { notices.push_back(*notice.time_left); },
                   [this](const std::string&) { ++withdrawals; }},
                  logger};
};

TEST_F(TrackerTest, OnlyAnEarlierDeadlineIsNews) {
  tracker.on_reading(Warning{start + 120s}, start);
  tracker.on_reading(Warning{start + 120s}, start + 1s);
  tracker.on_reading(Warning{start + 122s}, start + 2s);
  tracker.on_reading(Warning{start + 60s}, start + 3s);
  EXPECT_THAT(notices, ElementsAre(120s, 57s));
}

TEST_F(TrackerTest, AGoodReadingWithdrawsButAFailureDoesNot) {
  tracker.on_reading(Warning{start + 120s}, start);
  tracker.on_failure("down", start);
  EXPECT_EQ(withdrawals, 0);
  tracker.on_reading(std::nullopt, start);
  tracker.on_reading(std::nullopt, start);
  EXPECT_EQ(withdrawals, 1);
}

TEST_F(TrackerTest, FailuresBackOffAndAreLoggedOnce) {
  for (const Duration pause : {500ms, 1000ms, 2000ms, 2000ms}) {
    EXPECT_EQ(tracker.on_failure("down", start), pause);
  }
  EXPECT_EQ(tracker.on_reading(std::nullopt, start), 500ms);
  EXPECT_EQ(log, "cannot see notices from cloud: down\ncan see notices from cloud again\n");
}

// The sources are only made, never read.
class Platform : public Logged {
 protected:
  std::vector<std::string> chosen(const NoticeOptions& options = {}) {
    const Evidence evidence{root / "", [this](const char* name) { return variables[name]; }};
    std::vector<std::string> names;
    for (const auto& source : choose_sources(options, evidence, logger)) {
      names.push_back(source->name());
    }
    return names;
  }

  ScratchFolder root;
  std::map<std::string, std::string> variables;
};

TEST_F(Platform, WithoutEvidenceItSaysThatItHearsOnlySignals) {
  root.write("sys/class/dmi/id/sys_vendor", "QEMU\n");
  EXPECT_THAT(chosen(), ElementsAre("signal"));
  EXPECT_THAT(log, HasSubstr("only SIGTERM"));
}

TEST_F(Platform, FirmwareTablesPointToAwsUnlessItIsTurnedOff) {
  root.write("sys/class/dmi/id/sys_vendor", "Amazon EC2\n");
  EXPECT_THAT(chosen(), ElementsAre("aws", "signal"));
  EXPECT_THAT(chosen({.source = NoticeSource::signal}), ElementsAre("signal"));
  variables["AWS_EC2_METADATA_DISABLED"] = "TRUE";
  EXPECT_THAT(chosen(), ElementsAre("signal"));
  EXPECT_THAT(log, HasSubstr("cannot see notices"));
}

TEST_F(Platform, AGivenUrlBeatsTheVendorsVariable) {
  variables["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = "http://127.0.0.1:1";
  EXPECT_THAT(chosen(), ElementsAre("aws", "signal"));
  EXPECT_THAT(log, HasSubstr("127.0.0.1:1"));
  chosen({.metadata_url = "http://127.0.0.1:2"});
  EXPECT_THAT(log, HasSubstr("127.0.0.1:2"));
  EXPECT_FAILS_WITH(chosen({.metadata_url = "127.0.0.1:2"}), "not a metadata URL");
}

TEST(WatcherTest, HearsThePlatformAndSigtermTogether) {
  AwsMock mock("i-7");
  const http::LoopbackServer server(std::bind_front(&AwsMock::answer, &mock));
  std::map<std::string, Notice> heard;
  std::promise<void> both;
  {
    Watcher watcher({.metadata_url = server.url(), .grace = 45s}, {});
    ASSERT_EQ(std::raise(SIGTERM), 0);  // A signal before `start` is kept.
    watcher.start({.on_notice = [&](const Notice& notice) {
      if (heard.emplace(notice.source, notice).second && heard.size() == 2) both.set_value();
    }});
    EXPECT_EQ(watcher.machine_id(), "i-7");
    mock.interrupt(wall_now() + 120s);
    ASSERT_EQ(both.get_future().wait_for(20s), std::future_status::ready);
  }
  EXPECT_NEAR(to_seconds(*heard["signal"].time_left), 45, 10);
  EXPECT_FALSE(heard["signal"].whole_machine);
  EXPECT_NEAR(to_seconds(*heard["aws"].time_left), 120, 20);
  EXPECT_TRUE(heard["aws"].whole_machine);
}

}  // namespace
}  // namespace sluice::notices
