#include "worker/notices/watcher.h"

#include <csignal>
#include <ctime>
#include <future>
#include <map>

#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"
#include "worker/notices/platform.h"
#include "worker/notices/sources/aws_mock.h"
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
  Tracker make(bool withdraws = true, bool drain_on_risk = false) {
    return {{.name = "cloud", .withdraws = withdraws},
            drain_on_risk,
            {[this](const Notice& notice) { notices.push_back(notice.time_left); },
             [this](const std::string&) { ++withdrawals; }},
            logger};
  }

  TimePoint start;
  std::vector<std::optional<Duration>> notices;
  int withdrawals = 0;
  Tracker tracker = make();
};

TEST_F(TrackerTest, OnlyAnEarlierDeadlineIsAnnounced) {
  tracker.on_reading(Warning{start + 120s}, start);
  tracker.on_reading(Warning{start + 120s}, start + 1s);
  tracker.on_reading(Warning{start + 122s}, start + 2s);
  tracker.on_reading(Warning{start + 60s}, start + 3s);
  EXPECT_THAT(notices, ElementsAre(120s, 57s));
}

TEST_F(TrackerTest, ADeadlineThatStopsBeingFirmIsAnnouncedOnce) {
  tracker.on_reading(Warning{.deadline = start + 50s, .firm = true}, start);
  tracker.on_reading(Warning{start + 60s}, start + 1s);
  tracker.on_reading(Warning{start + 60s}, start + 2s);
  EXPECT_THAT(notices, ElementsAre(50s, 59s));
}

TEST_F(TrackerTest, AGoodReadingWithdrawsButAFailureDoesNot) {
  tracker.on_reading(Warning{start + 120s}, start);
  tracker.on_failure("down", start);
  EXPECT_EQ(withdrawals, 0);
  tracker.on_reading(std::nullopt, start);
  tracker.on_reading(std::nullopt, start);
  EXPECT_EQ(withdrawals, 1);
}

TEST_F(TrackerTest, ASourceThatCannotWithdrawKeepsItsNotice) {
  Tracker spot = make(false);
  spot.on_reading(Warning{start + 120s}, start);
  spot.on_reading(std::nullopt, start);
  EXPECT_EQ(withdrawals, 0);
}

TEST_F(TrackerTest, NoHoldIsSaidOnceAndBeforeTheDeadline) {
  tracker.on_reading(Warning{.deadline = start + 30s, .at_once = true}, start);
  tracker.on_reading(Warning{.deadline = start + 31s, .at_once = true}, start + 1s);
  EXPECT_THAT(notices, ElementsAre(std::nullopt, 30s));
}

TEST_F(TrackerTest, ADistantEventIsAHintUntilItsLeadAndAgainIfPutOff) {
  Warning warning{.deadline = start + 48h, .whole_machine = true, .lead = 1h};
  tracker.on_reading(warning, start);
  EXPECT_TRUE(tracker.at_risk());
  tracker.on_reading(warning, start + 47h);
  *warning.deadline += 2s;
  tracker.on_reading(warning, start + 47h + 1s);
  EXPECT_THAT(notices, ElementsAre(1h));
  EXPECT_EQ(withdrawals, 0);
  *warning.deadline += 24h;
  tracker.on_reading(warning, start + 47h + 2s);
  EXPECT_EQ(withdrawals, 1);
}

TEST_F(TrackerTest, AnEventThatGivesWayToALaterOneTakesItsDeadlineAlong) {
  tracker.on_reading(Warning{.deadline = start + 30s, .event = "first"}, start);
  tracker.on_reading(Warning{.deadline = start + 600s, .event = "second"}, start);
  EXPECT_EQ(withdrawals, 1);
  EXPECT_THAT(notices, ElementsAre(30s, 600s));
}

TEST_F(TrackerTest, AHintRetiresOnlyIfAskedTo) {
  const Warning hint{.whole_machine = true};
  tracker.on_reading(hint, start);
  EXPECT_TRUE(tracker.at_risk());
  EXPECT_THAT(notices, ElementsAre());
  make(true, true).on_reading(hint, start);
  EXPECT_THAT(notices, ElementsAre(std::nullopt));
}

TEST_F(TrackerTest, FailuresBackOffAndAreLoggedOnce) {
  for (const Duration pause : {500ms, 1000ms, 2000ms, 2000ms}) {
    EXPECT_EQ(tracker.on_failure("down", start), pause);
  }
  EXPECT_EQ(tracker.failure(), "cloud: down");
  EXPECT_EQ(tracker.on_reading(std::nullopt, start), 500ms);
  EXPECT_EQ(tracker.failure(), "");
  EXPECT_EQ(log, "cannot see notices from cloud: down\ncan see notices from cloud again\n");
}

// A cloud's sources are only made here, never read.
class PlatformTest : public Logged {
 protected:
  Platform find(const NoticeOptions& options = {}) {
    return find_platform(options, {root / "", [this](const char* name) { return variables[name]; }},
                         logger);
  }

  void write_firmware(const std::string& field, const std::string& value) {
    root.write("sys/class/dmi/id/" + field, value + "\n");
  }

  ScratchFolder root;
  std::map<std::string, std::string> variables;
};

TEST_F(PlatformTest, OnAnUnknownPlatformItSaysThatItHearsOnlySignals) {
  write_firmware("sys_vendor", "Microsoft Corporation");  // Hyper-V, but not Azure
  EXPECT_TRUE(find().sources.empty());
  EXPECT_THAT(log, HasSubstr("only signals"));
}

TEST_F(PlatformTest, FirmwareTablesNameTheCloud) {
  const auto expect = [&](const char* field, const char* value, const char* name, Duration notice) {
    write_firmware(field, value);
    EXPECT_THAT(find().names, ElementsAre(name));
    EXPECT_EQ(find().notice, notice);
    EXPECT_THAT(find({.metadata_url = "http://127.0.0.1:1"}).names, ElementsAre(name));
    EXPECT_TRUE(find({.source = NoticeSource::signal}).sources.empty());
    write_firmware(field, "");
  };
  expect("sys_vendor", "Amazon EC2", "AWS", 120s);
  expect("bios_version", "4.11.amazon", "AWS", 120s);
  expect("product_name", "Google Compute Engine", "GCP", 30s);
  expect("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77", "Azure", 30s);
  expect("product_name", "Alibaba Cloud ECS", "Alibaba Cloud", 5min);
}

TEST_F(PlatformTest, AServiceThatIsTurnedOffFailsEveryReading) {
  variables = {{"AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1"},
               {"AWS_EC2_METADATA_DISABLED", "TRUE"}};
  EXPECT_FAILS_WITH(find().sources.at(0)->read({}), "AWS_EC2_METADATA_DISABLED is set");
}

TEST_F(PlatformTest, AGivenUrlBeatsTheVendorsVariable) {
  variables = {{"GCE_METADATA_HOST", "127.0.0.1:3"}};
  EXPECT_THAT(find().names, ElementsAre("GCP"));
  EXPECT_THAT(log, HasSubstr("http://127.0.0.1:3"));
  variables = {{"AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1"}};
  EXPECT_THAT(find().names, ElementsAre("AWS"));
  EXPECT_THAT(log, HasSubstr("127.0.0.1:1"));
  find({.metadata_url = "http://127.0.0.1:2"});
  EXPECT_THAT(log, HasSubstr("127.0.0.1:2"));
  EXPECT_FAILS_WITH(find({.metadata_url = "127.0.0.1:2"}), "not a metadata URL");
}

TEST_F(PlatformTest, ASlurmJobIsALeaverOnlyNearItsEnd) {
  const auto lead_of_job = [&](std::chrono::seconds length) {
    variables = {{"SLURM_JOB_ID", "7"},
                 {"SLURMD_NODENAME", "node-3"},
                 {"SLURM_JOB_END_TIME", std::to_string(std::time(nullptr) + length.count())}};
    return to_seconds(find().sources.at(0)->read({}).value_or(Warning{}).lead.value_or(0s));
  };
  EXPECT_EQ(lead_of_job(8h), 900);
  EXPECT_NEAR(lead_of_job(10min), 300, 10);
  EXPECT_THAT(find().names, ElementsAre("Slurm"));
  EXPECT_EQ(read_machine_id(find()), "node-3");
}

TEST_F(PlatformTest, AStatedEndIsFirmAndSoIsASignalThatAnnouncesIt) {
  const auto is_firm = [](Source& source) { return source.read({}).value_or(Warning{}).firm; };
  EXPECT_TRUE(is_firm(*find({.deadline = std::chrono::system_clock::now() + 1min}).sources.at(0)));
  for (const auto& [seconds_left, is_announced] : {std::pair{60, true}, std::pair{7200, false}}) {
    variables = {{"SLURM_JOB_ID", "7"},
                 {"SLURM_JOB_END_TIME", std::to_string(std::time(nullptr) + seconds_left)}};
    EXPECT_TRUE(is_firm(*find().sources.at(0)));
    const Sources signals =
        catch_signals({.signal = SIGUSR1},
                      {root / "", [this](const char* name) { return variables[name]; }}, logger);
    ASSERT_EQ(std::raise(SIGUSR1), 0);
    EXPECT_EQ(is_firm(*signals.at(1)), is_announced);
  }
}

TEST_F(PlatformTest, ANoticeFileMayHoldItsTime) {
  const Platform platform = find({.grace = 10min, .file = root / "run/going"});
  Source& file = *platform.sources.at(0);
  EXPECT_FAILS_WITH(file.read({}), "no folder");
  root.write("run/other", "");
  EXPECT_FALSE(file.read({}));
  const auto expect = [&](const char* text, double seconds, bool at_once, bool firm) {
    root.write("run/going", text);
    const Warning warning = file.read({}).value_or(Warning{});
    const Duration left = warning.deadline.value_or(TimePoint{}) - TimePoint::clock::now();
    EXPECT_NEAR(to_seconds(left), seconds, 10) << text;
    EXPECT_EQ(warning.at_once, at_once) << text;
    EXPECT_EQ(warning.firm, firm) << text;
  };
  expect("", 600, false, false);
  expect("2m\n", 120, false, true);
  expect("2001-03-05T10:02:00Z", 0, false, true);
  expect("soon", 600, true, false);
}

TEST(WatcherTest, HearsThePlatformAndSigtermTogether) {
  AwsMock mock("i-7");
  const http::LoopbackServer server(std::bind_front(&AwsMock::answer, &mock));
  std::map<std::string, Notice> heard;
  std::promise<void> both;
  {
    Watcher watcher({.source = NoticeSource::aws, .metadata_url = server.url(), .grace = 45s}, {});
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
  EXPECT_TRUE(heard["aws"].firm);
  EXPECT_FALSE(heard["signal"].firm);
}

}  // namespace
}  // namespace sluice::notices
