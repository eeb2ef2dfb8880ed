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
            "a: ████░░░░░░░░░░░░ 100 B of 400 B safe, 30.0 s left (assumed), holding for 20.0 s");
}

TEST(Render, EarlyCopiesCountAsSafe) {
  const DrainReport drain{.worker = "a",
                          .deadline = 130,
                          .remaining_bytes = 100,
                          .deadline_is_firm = true,
                          .copied_early_bytes = 300,
                          .safe_bytes = 300};
  const Status status{.workers = {{.name = "a", .state = WorkerState::draining, .bytes = 400},
                                  {.name = "b", .memory = 1}},
                      .drains = {drain}};
  EXPECT_EQ(render_progress(drain, status, 100, true),
            "a: ████████████░░░░ 300 B of 400 B safe, 30.0 s left (firm), draining");
  EXPECT_THAT(render_status(status, 100).back(),
              testing::ContainsRegex("firm +running +300 B +0 B +100 B"));
}

TEST(Render, TheStatusTellsLossesAndLeavesACancelledDrainOutOfWhatIsSaved) {
  const Status status{
      .drains = {{.outcome = DrainOutcome::cancelled, .saved_bytes = 70},
                 {.worker = "b", .saved_bytes = 5, .bytes_without_room = 14'000'000}},
      .losses = {{"a", 98, 3000, 3, {"k"}, "it went without notice"}},
      .held_bytes = 9};
  EXPECT_THAT(
      render_status(status, 100),
      testing::IsSupersetOf({"holds 9 B, saved 5 B, lost 3.0 KB",
                             "b has no room for 14.0 MB: add a worker, or a parking disk or bucket",
                             "a lost 3.0 KB in 3 objects 2.0 s ago: it went without notice",
                             "  k and 2 more"}));
}

TEST(Render, WhatAnOverdueLeaverStillHoldsIsNotCalledLost) {
  const Status status{
      .workers = {{.name = "a", .state = WorkerState::draining, .deadline = 90}},
      .drains = {
          {.worker = "a", .outcome = DrainOutcome::partial, .deadline = 90, .lost_bytes = 7}}};
  EXPECT_THAT(render_status(status, 100).back(),
              testing::ContainsRegex("overdue +- +0 B +7 B +0 B"));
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
      .now = 8, .end = 16, .rows = {{.name = "a", .joined_at = 0, .kill_at = 10, .drain = drain}}};
  EXPECT_EQ(render_timeline(timeline, 40, false).at(1), "a      ──▒▒▒█    ×       saved 9 B");

  TimelineEvents log;
  EXPECT_THAT(log.take_new(timeline),
              ElementsAre("  2.0 s  a      hears its notice, with an assumed deadline",
                          "  5.2 s  a      starts sending", "  5.3 s  a      saved 9 B"));
  EXPECT_THAT(log.take_new(timeline), ElementsAre());
}

}  // namespace
}  // namespace sluice::cli
