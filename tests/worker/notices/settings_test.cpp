#include "worker/notices/settings.h"

#include <csignal>

#include "tests/support/failure.h"
#include "worker/notices/dates.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

constexpr WallTime kTen{1804240800s};  // 10:00 UTC on 5 March 2027

TEST(Dates, EverySpellingIsRead) {
  for (const char* text :
       {"2027-03-05T10:00:00Z", "2027-03-05T10:00:00.250Z", "2027-03-05T10:00:00+00:00",
        "2027-03-05T15:30:00+05:30", "2027-03-05T06:30:00-0330", "Fri, 05 Mar 2027 10:00:00 GMT",
        "5 Mar 2027 10:00:00 GMT", "05 Mar 2027 10:00:00 GMT"}) {
    EXPECT_EQ(parse_date(text), kTen) << text;
  }
  for (const char* text : {"", "2027", "2027-03-05T10:00:00", "2027-13-05T10:00:00Z", "<html>"}) {
    EXPECT_FALSE(parse_date(text)) << text;
  }
}

TEST(Dates, AClockThatAgreesSuppliesTheFraction) {
  EXPECT_EQ(time_until(kTen + 120s, "Fri, 05 Mar 2027 10:00:00 GMT", kTen + 250ms), 119750ms);
  EXPECT_EQ(time_until(kTen + 120s, "", kTen + 20s), 100s);
}

TEST(Dates, AMomentIsADateUnixSecondsOrADuration) {
  for (const char* text : {"2027-03-05T10:00:00Z", "1804240800\n", "1m30s"}) {
    EXPECT_EQ(parse_moment(text, kTen - 90s), kTen) << text;
  }
  EXPECT_FAILS_WITH(parse_moment("90", kTen), "is not a time");
}

TEST(NoticeSettings, EachReachesItsOption) {
  const std::map<std::string, std::string> texts{{"notice_source", "Azure"},
                                                 {"metadata_url", "http://127.0.0.1:1"},
                                                 {"grace", "2m"},
                                                 {"sigterm_grace", "15s"},
                                                 {"notice_signal", "SIGUSR1"},
                                                 {"notice_file", "going"},
                                                 {"deadline", "1h"},
                                                 {"lead", "5m"},
                                                 {"drain_on_risk", "true"},
                                                 {"acknowledge", "true"}};
  ASSERT_EQ(texts.size(), settings().size());
  const NoticeOptions options = read_settings(settings(), texts);
  EXPECT_EQ(options.source, NoticeSource::azure);
  EXPECT_EQ(options.metadata_url, "http://127.0.0.1:1");
  EXPECT_EQ(options.grace, 2min);
  EXPECT_EQ(options.sigterm_grace, 15s);
  EXPECT_EQ(options.signal, SIGUSR1);
  EXPECT_EQ(options.file, "going");
  EXPECT_GT(options.deadline, std::chrono::system_clock::now() + 50min);
  EXPECT_EQ(options.lead, 5min);
  EXPECT_TRUE(options.drain_on_risk);
  EXPECT_TRUE(options.acknowledge);
}

TEST(NoticeSettings, AnErrorNamesTheSetting) {
  EXPECT_FAILS_WITH(read_settings(settings(), {{"grase", "2m"}}), "did you mean grace?");
  EXPECT_FAILS_WITH(read_settings(settings(), {{"notice_signal", "KILL"}}),
                    "notice_signal: \"KILL\" is not");
}

}  // namespace
}  // namespace sluice::notices
