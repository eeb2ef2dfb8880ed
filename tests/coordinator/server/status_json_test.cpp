#include "transfer/rpc/status_json.h"

#include <gmock/gmock.h>

#include "sluice/error.h"

namespace sluice::control {
namespace {

using testing::HasSubstr;

Status example() {
  return {.workers = {{.name = "b", .state = WorkerState::holding, .memory = 7, .deadline = 2.5}},
          .machines = {.running = 1},
          .drains = {{.id = 1,
                      .worker = "a",
                      .outcome = DrainOutcome::partial,
                      .noticed_at = 1700000000.25,
                      .lost_keys = {"é\"\n"},
                      .sent_to = {{"b", 9}}}}};
}

TEST(StatusJson, HasThePromisedFieldsAndPlainNumbers) {
  const std::string json = to_json(example());
  for (const char* part :
       {R"({"workers":[{"name":"b",)", R"("state":"holding")", R"("starts_at":null)",
        R"("machines":{"pending":0,"running":1,"terminating":0})", R"("outcome":"partial")",
        R"("noticed_at":1700000000.250000)", R"("lost_keys":["é\"\n"])", R"("sent_to":{"b":9})"}) {
    EXPECT_THAT(json, HasSubstr(part));
  }
}

TEST(StatusJson, ReadsWhatItWrites) {
  EXPECT_EQ(to_json(parse_status(to_json(example()))), to_json(example()));
}

TEST(StatusJson, SpellsOutBytesThatAreNotUtf8) {
  const DrainReport report{.lost_keys = {"a\xff\xc3", "\xed\xa0\x80"}};
  EXPECT_THAT(parse_report(report_to_json(report)).lost_keys,
              testing::ElementsAre("a\\xff\\xc3", "\\xed\\xa0\\x80"));
}

TEST(StatusJson, ToleratesAnotherRelease) {
  const Status status = parse_status(R"({"later":1,"workers":[{"name":"a","state":"later"}]})");
  ASSERT_EQ(status.workers.size(), 1);
  EXPECT_EQ(status.workers[0].name, "a");
}

TEST(StatusJson, RefusesAnythingElse) {
  EXPECT_THROW(std::ignore = parse_status("{"), Error);
  EXPECT_THROW(std::ignore = parse_status(R"({"workers":3})"), Error);
}

}  // namespace
}  // namespace sluice::control
