#include "worker/notices/tracker.h"

#include "tests/worker/notices/logged.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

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

TEST_F(TrackerTest, AnUndatedWarningOfUnknownAgeAllowsNoHold) {
  const Warning undated{.deadline = start + 120s, .if_old = Warning::IfOld::at_once};
  tracker.on_failure("down", start);
  tracker.on_reading(undated, start);
  EXPECT_THAT(std::exchange(notices, {}), ElementsAre(std::nullopt, 120s));
  Tracker watchful = make();
  watchful.on_reading(std::nullopt, start);
  watchful.on_reading(undated, start);
  EXPECT_THAT(notices, ElementsAre(120s));
}

TEST_F(TrackerTest, ARebootThatHadStartedBeforeTheFirstReadingIsOver) {
  Warning started{
      .deadline = start, .whole_machine = true, .event = "e-1", .if_old = Warning::IfOld::hint};
  Tracker eager = make(true, true);
  eager.on_reading(started, start);
  eager.on_reading(started, start + 1s);
  EXPECT_TRUE(eager.at_risk());
  EXPECT_THAT(notices, ElementsAre());
  started.event = "e-2";
  eager.on_reading(started, start + 2s);
  EXPECT_THAT(notices, ElementsAre(0s));
}

TEST_F(TrackerTest, ARebootThatWasSeenScheduledStaysANoticeWhenItStarts) {
  Warning reboot{.deadline = start + 60s, .whole_machine = true, .event = "e-1"};
  tracker.on_reading(reboot, start);
  reboot.deadline = start + 10s;
  reboot.if_old = Warning::IfOld::hint;
  tracker.on_reading(reboot, start + 10s);
  EXPECT_THAT(notices, ElementsAre(60s, 0s));
  EXPECT_EQ(withdrawals, 0);
}

TEST_F(TrackerTest, AShortRunIsALeaverForItsSecondHalfOnly) {
  const Warning end{.deadline = start + 10min, .lead = 15min, .shortens_lead = true};
  for (const Duration elapsed : {0s, 299s}) tracker.on_reading(end, start + elapsed);
  EXPECT_THAT(notices, ElementsAre());
  tracker.on_reading(end, start + 5min);
  EXPECT_THAT(notices, ElementsAre(5min));
}

}  // namespace
}  // namespace sluice::notices
