#include "cli/render.h"

#include <gmock/gmock.h>

#include "cli/demo/timeline.h"

namespace sluice::cli {
namespace {

using testing::ElementsAre;

TEST(Render, ProgressShowsTheShareSavedAndTheTimeLeft) {
  const DrainReport drain{
      .worker = "a", .deadline = 130, .saved_bytes = 100, .remaining_bytes = 300};
  const Status status{.workers = {{.name = "a", .state = WorkerState::holding, .starts_at = 120}}};
  EXPECT_EQ(render_progress(drain, status, 100, true),
            "a: ████░░░░░░░░░░░░ 100 B of 400 B, 30.0 s left, holding for 20.0 s");
}

TEST(Render, AReportNamesLostKeysAsText) {
  const DrainReport drain{.id = 4,
                          .worker = "a",
                          .outcome = DrainOutcome::partial,
                          .saved_bytes = 5,
                          .lost_bytes = 7,
                          .lost_objects = 1,
                          .lost_keys = {"x\x1b[2J"},
                          .lost_because = "no room",
                          .sent_to = {{"b", 5}}};
  EXPECT_THAT(render_report(drain),
              ElementsAre("drain 4 of a: partial", "  saved  5 B to b (5 B)",
                          "  lost   7 B in 1 object: no room", "         x\\x1b[2J"));
}

TEST(Render, ATimelineShowsEvenAShortTransferAndTellsEachEventOnce) {
  const DrainReport drain{.outcome = DrainOutcome::complete,
                          .noticed_at = 2,
                          .first_byte_at = 5.2,
                          .finished_at = 5.3,
                          .saved_bytes = 9};
  const Timeline timeline{
      .now = 8, .end = 16, .rows = {{.name = "a", .joined_at = 0, .deadline = 10, .drain = drain}}};
  EXPECT_EQ(render_timeline(timeline, 40, false).at(1), "a      ──▒▒▒█    ×       saved 9 B");

  TimelineEvents log;
  EXPECT_THAT(log.take_new(timeline),
              ElementsAre("  2.0 s  a      hears its notice", "  5.2 s  a      starts sending",
                          "  5.3 s  a      saved 9 B"));
  EXPECT_THAT(log.take_new(timeline), ElementsAre());
}

}  // namespace
}  // namespace sluice::cli
