#include "worker/notices/platform.h"

#include <csignal>
#include <map>

#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"
#include "tests/worker/notices/logged.h"
#include "worker/notices/signals.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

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

TEST_F(PlatformTest, AStatedEndIsFirmAndSoIsASignalThatAnnouncesIt) {
  const auto is_firm = [](Source& source) { return source.read({}).value_or(Warning{}).firm; };
  for (const auto& [left, is_announced] : {std::pair{1min, true}, std::pair{120min, false}}) {
    const NoticeOptions options{.signal = SIGUSR1,
                                .deadline = std::chrono::system_clock::now() + left};
    const Platform platform = find(options);
    EXPECT_TRUE(is_firm(*platform.sources.at(0)));
    const Sources signals = catch_signals(options, platform, logger);
    ASSERT_EQ(std::raise(SIGUSR1), 0);
    EXPECT_EQ(is_firm(*signals.at(1)), is_announced);
  }
}

TEST_F(PlatformTest, SigtermHasItsOwnLengthOrTheGraceButNeverMoreThanThePlatformStates) {
  const auto seconds = [&](const NoticeOptions& options, std::optional<Duration> stated) {
    Platform platform = find(options);
    const TimePoint now = TimePoint::clock::now();
    if (stated) platform.kill_time = [&] { return now + *stated; };
    return to_seconds(sigterm_warning(options, platform).deadline.value_or(now) - now);
  };
  EXPECT_NEAR(seconds({}, {}), 30, 5);
  EXPECT_NEAR(seconds({.grace = 5min}, {}), 300, 5);
  EXPECT_NEAR(seconds({.grace = 5min, .sigterm_grace = 1min}, {}), 60, 5);
  EXPECT_NEAR(seconds({}, 2min), 120, 5);
  EXPECT_NEAR(seconds({.grace = 1min}, 2min), 60, 5);
  EXPECT_NEAR(seconds({.grace = 5min}, 2min), 120, 5);
  EXPECT_NEAR(seconds({.sigterm_grace = 5min}, 2min), 120, 5);
}

TEST_F(PlatformTest, AGkePodPlansOnFifteenSecondsUnlessItsPoolHasMore) {
  write_firmware("product_name", "Google Compute Engine");
  variables = {{"KUBERNETES_SERVICE_HOST", "127.0.0.1"}};
  for (const auto source : {NoticeSource::automatic, NoticeSource::kubernetes}) {
    const Platform platform = find({.source = source});
    EXPECT_EQ(platform.sigterm_grace, 15s);
    EXPECT_EQ(platform.notice, 15s);
    EXPECT_EQ(find({.source = source, .grace = 2min}).shortest_notice, 15s);
    EXPECT_EQ(find({.source = source, .sigterm_grace = 1min}).shortest_notice, 1min);
  }
}

TEST_F(PlatformTest, APodIsWatchedIfItHasATokenAndAName) {
  const NoticeOptions asked{.source = NoticeSource::kubernetes};
  EXPECT_FAILS_WITH(find(asked), "only in a pod");
  variables = {{"KUBERNETES_SERVICE_HOST", "::1"}, {"KUBERNETES_SERVICE_PORT", "1"}};
  EXPECT_TRUE(find().sources.empty());
  EXPECT_THAT(log, HasSubstr("no service account token"));
  EXPECT_FAILS_WITH(find(asked).sources.at(0)->read({}), "no service account token");

  root.write("var/run/secrets/kubernetes.io/serviceaccount/namespace", "etl");
  EXPECT_FAILS_WITH(find(asked).sources.at(0)->read({}), "POD_NAME");
  variables["HOSTNAME"] = "host";
  EXPECT_EQ(find().sources.size(), 2U);
  EXPECT_THAT(log, HasSubstr("pod etl/host and its node at https://[::1]:1"));
  variables["POD_NAME"] = "worker-0";
  find();
  EXPECT_THAT(log, HasSubstr("pod etl/worker-0"));
  EXPECT_TRUE(find({.source = NoticeSource::signal}).sources.empty());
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

}  // namespace
}  // namespace sluice::notices
